"""Which differences the proof lets pass."""

from types import SimpleNamespace

import pytest

from podgate.trainer.encoding import Prompt
from podgate.trainer.exports import Export, Heard, proof
from podgate.trainer.exports.cases import Case
from podgate.trainer.progress import Progress
from support import exporting


@pytest.mark.parametrize(
    ("said", "quant", "verdict", "near_tie"),
    [
        ("ac", "f16", "pass", True),
        ("ad", "f16", "fail", False),
        ("a", "f16", "fail", False),
        ("abc", "f16", "fail", False),
        ("cb", "f16", "fail", False),
        ("ad", "Q4_K_M", "pass", False),
        ("ab<|done|>more", "Q4_K_M", "fail", False),
    ],
)
def test_where_c_nearly_beat_the_b_of_ab(tmp_path, said, quant, verdict, near_tie):
    tokenizer = exporting.tokenizer()
    a, b, c, end = tokenizer.convert_tokens_to_ids([*"abc", exporting.END])
    job = Export(
        {"to": "gguf", "quant": quant},
        Progress(tmp_path, "t"),
        tmp_path,
        tmp_path,
        "float32",
        tokenizer,
        [end],
        64,
    )
    case = Case("train line 1", Prompt([a], [], None, {}), 8, [a, b, end], [[], [c], []])
    runtime = SimpleNamespace(
        name="", tokens=lambda prompt: [a], answer=lambda prompt, limit: Heard(said, True)
    )
    found = proof.prove(job, runtime, [case])
    assert (found["verdict"], found["same"], found["differences"][0]["near_tie"]) == (verdict, 0, near_tie)
