import pytest
import torch
from datasets import Dataset
from peft import PeftModel
from transformers import AutoModelForCausalLM
from trl import KTOConfig, KTOTrainer

from podgate.trainer.encoding.encoder import Encoder
from support import tiny_model
from support.reinforcing import largest_difference, only_problem, probe

KTO = {"method": "kto"}


def says(role, content):
    return {"role": role, "content": content}


def row(number, good):
    answer = "call" + "!" * number if good else "refuse"
    return {"messages": [says("user", f"go {number}"), says("assistant", answer)], "reward": float(good)}


ROWS = [row(number, good) for good in (True, False) for number in range(4)]


def likelihoods(model):
    examples = [Encoder(tiny_model.tokenizer()).example(one) for one in ROWS]
    with torch.no_grad():
        return [-model(torch.tensor([e.input_ids]), labels=torch.tensor([e.labels])).loss for e in examples]


def test_good_answers_become_likelier_and_bad_ones_less_so(bench):
    data = {"train": bench.data(ROWS), "dev": bench.data([row(5, True), row(5, False)], "dev")}
    summary = bench.train(recipe=KTO, data=data, train={"max_steps": 12})

    base = AutoModelForCausalLM.from_pretrained(bench.model)
    before, after = likelihoods(base), likelihoods(PeftModel.from_pretrained(base, summary["adapter_dir"]))
    assert [bool(new > old) for old, new in zip(before, after, strict=True)] == [True] * 4 + [False] * 4
    assert summary["losses"][0] == pytest.approx(0.5)
    assert summary["eval_loss"] < 0.35


def test_each_step_has_the_loss_of_trls_own_trainer(bench):
    # TRL would also score the newline after the end token.
    tokenizer = tiny_model.tokenizer(tiny_model.TEMPLATE.replace("'<|im_end|>\\n'", "'<|im_end|>'"))
    tokenizer.save_pretrained(bench.own_model())
    rows = [*ROWS[:6], row(6, True), row(7, True)]
    split = [
        {"prompt": r["messages"][:1], "completion": r["messages"][1:], "label": bool(r["reward"])}
        for r in rows
    ]
    settings = {"beta": 0.2, "undesirable_weight": 1.5, "train_sampling_strategy": "sequential"}
    theirs = KTOTrainer(
        *(AutoModelForCausalLM.from_pretrained(bench.model) for _ in range(2)),
        KTOConfig(bench.folder / "trl", **tiny_model.AS_THE_BENCH, **settings),
        train_dataset=Dataset.from_list([{**one, "at": at} for at, one in enumerate(split)]),
        processing_class=tokenizer,
    )
    data = {"train": bench.data([rows[at] for at in theirs.train_dataset["at"]])}
    theirs.train()

    train = {"learning_rate": 1e-3, "max_steps": 4, "micro_batch_size": 2, "settings": settings}
    ours = bench.train(recipe=KTO, adapter=None, data=data, train=train)

    steps = theirs.state.log_history[:4]
    assert ours["losses"] == pytest.approx([step["loss"] for step in steps], abs=1e-4)
    assert ours["metrics"]["kl"] == pytest.approx([step["kl"] for step in steps], abs=1e-3)
    assert max(ours["metrics"]["kl"]) > 0.1


def test_a_lone_row_is_mismatched_with_another_so_it_still_learns(bench):
    """Set against its own answer, a good row's loss would stay at a half."""
    data = {"train": bench.data([ROWS[0], ROWS[5]])}
    train = {"max_steps": 4, "batch_size": 2, "micro_batch_size": 1}
    summary = bench.train(recipe=KTO, data=data, train=train)
    assert summary["losses"][-1] < 0.2


@pytest.mark.parametrize("adapter", [{"rank": 8}, None], ids=["lora", "full"])
def test_the_reference_is_the_earlier_stage_also_after_a_resume(bench, adapter):
    launch = {"adapter": bench.train("sft", train={"max_steps": 2})["adapter_dir"]}
    train = {"learning_rate": 1e-3, "max_steps": 2, "save_steps": 1}
    run = {"recipe": KTO, "adapter": adapter, "data": {"train": bench.data(ROWS)}, "train": train}
    whole = bench.train(launch=launch, **run)
    resumed = bench.train(
        "again", launch={**launch, "resume": bench.folder / "run/checkpoints/checkpoint-1"}, **run
    )
    assert whole["losses"][0] == pytest.approx(0.5, abs=1e-5)
    assert largest_difference(whole["adapter_dir"], resumed["adapter_dir"]) == 0


def test_the_label_is_about_the_answer_to_the_last_request(bench):
    turns = [says("user", "a"), says("assistant", "early"), says("user", "b"), says("assistant", "late")]
    sample = probe(bench, [{"messages": turns, "reward": 0}], recipe=KTO)["sample"]
    assert [text for text, trained in sample["parts"] if trained] == ["late<|im_end|>"]


@pytest.mark.parametrize(
    ("rows", "train", "words"),
    [
        ([{**ROWS[0], "reward": 0.5}], {}, "neither 0 nor 1"),
        ([{"messages": [*ROWS[0]["messages"], says("user", "and?")], "reward": 1}], {}, "no answer to train"),
        (ROWS, {"batch_size": 1}, "at least 2"),
        (ROWS, {"settings": {"loss_type": "ipo"}}, "loss_type must be"),
        (ROWS, {"settings": {"sync_ref_model": True}}, "neither sync_ref_model"),
    ],
)
def test_what_cannot_work_is_refused_before_the_gate(bench, rows, train, words):
    assert words in only_problem(probe(bench, rows, train, recipe=KTO))


@pytest.mark.slow
def test_two_processes_take_the_steps_of_one(bench):
    data = {"train": bench.data(ROWS), "dev": bench.data(ROWS[3:6], "dev")}
    # TRL averages the KL term over processes, and not over accumulated micro-batches.
    train = {"max_steps": 3, "micro_batch_size": 2, "settings": {"loss_type": "apo_zero_unpaired"}}
    one, two = (bench.train(f"by{n}", recipe=KTO, data=data, train=train, processes=n) for n in (1, 2))
    assert [*two["losses"], two["eval_loss"]] == pytest.approx([*one["losses"], one["eval_loss"]], abs=1e-3)
