import json

from support.data import jsonl, row, words
from support.promoting import RULES


def test_long_rows_are_dropped_and_the_model_is_judged(direct, model):
    """One row in four is longer than max_length. The last is sealed, and longer than the model's context."""
    rows = [row(words(n, 2), "Yes." * (1 if n % 4 else 20)) for n in range(1, 49)]
    jsonl(direct.root / "rows.jsonl", "# A comment.", *rows, row(words(0, 400), split="eval"))
    promotion = {**RULES, "metric": "loss", "margin": -99, "floors": {}, "max_family_drop": 99}
    direct.recipe(
        model,
        data={"train": "rows.jsonl", "dev": 0.15, "eval": 0.5},
        train={"max_length": 64, "epochs": 1, "batch_size": 1, "max_new_tokens": 4},
        promotion=promotion,
    )
    go = ("train", "recipe.yaml", "--no-rehearsal")

    refused = direct(*go, "--allow", "data.cut_off", expect=1)
    (finding,) = (one for one in refused["findings"] if one["code"] == "data.cut_off")
    assert "Allowing data.cut_off changes nothing" in finding["message"]
    assert "`data.too_long: drop`" in finding["fix"]

    waiting = direct(*go, "--set", "data.too_long=drop", expect=3)
    (stage,) = waiting["plan"]["inputs"]["stages"].values()
    frozen = direct.root / f".podgate/data/{stage['data']['train']['sha256']}.jsonl"
    lines = [json.loads(line)["line"] for line in frozen.read_text().splitlines()]
    long = [line for line in lines if (line - 1) % 4 == 0]
    assert stage["kept"] == len(lines) - len(long)
    assert f"{stage['kept']} of {len(lines)} ({len(long)} dropped)" in json.dumps(waiting["plan"]["sections"])
    assert f"(lines {', '.join(map(str, long))} of rows.jsonl)" in json.dumps(waiting["findings"])

    trained = direct("approve", waiting["run"], "--by", "ada")
    assert len(direct("show", trained["run"])["losses"]) == stage["kept"]
    measured = direct("eval", trained["run"])
    assert (measured["verdict"], "No score counts 1 sealed row" in measured.out) == ("wins", True)
    (evaluation,) = direct.lab().ledger.evaluations.of(1)
    assert [one.line for one in evaluation.subjects["candidate"].rows if not one.scores] == [50]
    direct("promote", trained["run"], expect=3)
