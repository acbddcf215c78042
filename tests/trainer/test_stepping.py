"""A step's rows and loss do not depend on how many processes take it."""

import pytest

SYSTEM = {"role": "system", "content": "Call a tool when you are sure, and ask if not."}


def row(method, number):
    prompt = [SYSTEM, {"role": "user", "content": f"go {number}"}]
    chosen, rejected = ([{"role": "assistant", "content": text}] for text in ("ok" * (number + 1), "no"))
    return (
        prompt + chosen
        if method == "sft"
        else {"prompt_messages": prompt, "chosen": chosen, "rejected": rejected}
    )


@pytest.mark.parametrize(
    ("method", "path", "rows", "settings"),
    [
        ("dpo", "shared", 9, {}),
        pytest.param("sft", "shared", 11, {}, marks=pytest.mark.slow),
        pytest.param("sft", "plain", 9, {}, marks=pytest.mark.slow),
        pytest.param("dpo", "plain", 11, {"loss_type": ["sigmoid", "aot"]}, marks=pytest.mark.slow),
    ],
)
def test_two_processes_take_the_steps_of_one(bench, method, path, rows, settings):
    """An epoch's last step has one row, which leaves a process none, or three."""
    data = {
        "train": bench.data([row(method, number) for number in range(rows)]),
        "dev": bench.data([row(method, number) for number in range(20, 23)], "dev"),
    }
    train = {"batch_size": 8, "micro_batch_size": 2, "epochs": 2, "eval_steps": 2, "learning_rate": 2e-3}
    train |= {"share_prefixes": path == "shared", "settings": settings}
    one, two = (
        bench.train(f"on-{count}", train=train, data=data, recipe={"method": method}, processes=count)
        for count in (1, 2)
    )
    assert (one["sharing"]["path"], two["sharing"]["path"], len(two["losses"])) == (path, path, 4)
    assert two["losses"] == pytest.approx(one["losses"], rel=1e-4)
    assert dict(two["dev_losses"]) == pytest.approx(dict(one["dev_losses"]), rel=1e-4)
    assert two["metrics"].get("margin", []) == pytest.approx(one["metrics"].get("margin", []), abs=1e-4)


@pytest.mark.slow
def test_two_processes_rehearse(bench):
    data = {"train": bench.data([row("dpo", number) for number in range(9)])}
    one, two = (
        bench.train(f"on-{count}", data=data, recipe={"method": "dpo"}, processes=count, command="rehearse")
        for count in (1, 2)
    )
    assert two["losses"][0] == pytest.approx(one["losses"][0], rel=1e-4)
    for key in ("steps", "parameters", "trainable_parameters", "checkpoint_bytes"):
        assert two["rehearsal"][key] == one["rehearsal"][key]
