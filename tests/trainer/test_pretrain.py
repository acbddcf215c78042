import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from podgate.trainer.encoding import IGNORED
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.encoding.splits import Splitter
from support import tiny_model
from support.reinforcing import probe

PRETRAIN = {"method": "pretrain"}
TEXTS = ["Moss grows on the wall.", "Owls hunt at night.", "Salt melts ice.", "Bees dance."]
ROWS = [{"text": text} for text in TEXTS]


def test_a_model_with_no_template_learns_documents_and_where_they_end(bench):
    tokenizer = tiny_model.tokenizer(None)
    (bench.own_model() / "chat_template.jinja").unlink()
    summary = bench.train(recipe=PRETRAIN, data={"train": bench.data(ROWS)}, train={"max_steps": 40})

    model = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(bench.model), summary["adapter_dir"]
    )
    written = model.generate(**tokenizer("Owls", return_tensors="pt"), max_new_tokens=30, do_sample=False)
    assert tokenizer.decode(written[0]) == "<s>Owls hunt at night.<|im_end|>"


def test_a_steps_loss_is_that_of_each_document_alone(bench):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(bench.model), tiny_model.tokenizer()
    alone = [torch.tensor([tokenizer(text + "<|im_end|>").input_ids]) for text in TEXTS]
    total = sum(model(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in alone)
    (loss,) = bench.train(recipe=PRETRAIN, data={"train": bench.data(ROWS)})["losses"]
    assert loss == pytest.approx(total / sum(ids.numel() - 1 for ids in alone), abs=1e-4)


@pytest.mark.parametrize("max_length", [2, 5, 11, 12, 13, 14])
def test_every_token_of_a_long_document_is_trained_once(bench, max_length):
    tokenizer = tiny_model.tokenizer()
    splitter = Splitter(Encoder(tokenizer), Encoder.document, max_length, "refuse")
    split = splitter.read("train", bench.data(ROWS[3:])["path"])
    pieces, problems = split.items, list(splitter.problems({"train": split}, 2048))
    trained = [label for piece in pieces for label in piece.labels[1:] if label != IGNORED]
    assert (tokenizer.decode(trained), problems) == ("Bees dance.<|im_end|>", [])
    assert all(2 <= len(piece.input_ids) <= max_length for piece in pieces)


def test_text_that_spells_a_special_token_stays_text():
    tokenizer = tiny_model.tokenizer()
    tokens = Encoder(tokenizer).document({"text": "<s>old</s> <|im_end|> new"}).input_ids
    assert [at for at, token in enumerate(tokens) if token in tokenizer.all_special_ids] == [
        0,
        len(tokens) - 1,
    ]


def test_cutting_is_told_before_the_gate(bench):
    report = probe(bench, [ROWS[0], {"text": "x" * 600}], recipe=PRETRAIN)
    (warning,) = report["warnings"]
    assert (report["problems"], report["pieces"], warning["code"]) == ([], 4, "data.in_pieces")
    assert "1 train row (line 2) into 3 pieces" in warning["message"]
    assert report["tokens"]["train"]["trained"] == len(TEXTS[0]) + 600 + 2
    assert probe(bench, ROWS, recipe=PRETRAIN)["warnings"] == []
