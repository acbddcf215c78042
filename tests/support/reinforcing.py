"""What the tests of PPO, GRPO and rewards share."""

import json
import textwrap
from pathlib import Path

from podgate.agent.files import sha256_of
from podgate.agent.own_modules import imported

LETTERS = """
def reward(completions, **kwargs):
    return [sum(c.isascii() and c.isalpha() for c in turn[0]["content"]) / 8 for turn in completions]
"""


def script(folder, source=LETTERS):
    path = folder / "lab" / "scoring.py"
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(source))
    code = {"sha256": sha256_of(str(path)), "imports": imported(str(path), str(folder))}
    return {"path": str(path), "root": str(folder), **code}


def rewarded(bench, method, source=LETTERS, **recipe):
    """Arguments of `bench.train` for a run whose reward is the function `reward` in `source`."""
    recipe = {"method": method, "reward": {"function": "lab/scoring.py:reward"}, **recipe}
    return {"recipe": recipe, "reward_script": script(bench.folder, source)}


def weights(folder):
    from safetensors.torch import load_file

    (file,) = Path(folder).glob("*model.safetensors")
    return load_file(file)


def largest_difference(one, other):
    one, other = weights(one), weights(other)
    assert one.keys() == other.keys()
    return max((one[name] - other[name]).abs().max().item() for name in one)


def probe(bench, rows=None, train=None, reward_model=None, reward_script=None, recipe=None):
    """The probe's answer for the run that `bench.plan` would make."""
    data = bench.data(*[rows] if rows else [])
    run_dir = bench.plan(train=train, recipe=recipe, data={"train": data})
    return bench.ask(
        "probe",
        base_model=bench.model,
        max_length=256,
        data={"train": data["path"]},
        recipe=json.loads((run_dir / "run_manifest.json").read_text())["recipe"],
        processes=1,
        reward_model=reward_model,
        reward_script=reward_script,
    )


def only_problem(result):
    (problem,) = result["problems"]
    return f"{problem['code']}: {problem['message']} {problem['fix']}"
