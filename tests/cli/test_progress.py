from podgate.cli import output, progress
from podgate.ledger.progress import Progress
from podgate.training import endings

STEP = {"status": "training", "step": 1200, "max_steps": 9000, "loss": 1.23456}
PACE = {"tokens_a_second": 12345.6, "seconds_left": 3800}


def job(cost=None, **told):
    return endings.progress_of({"files": {endings.PROGRESS: told}}).model_copy(update={"cost": cost})


def test_a_live_line_has_every_figure_at_80_columns_whatever_its_name():
    figures = "step 1200/9000  loss 1.235  12,346 tok/s  1h03m left  $12.50"
    assert progress.job_line("", job(12.5, **STEP, **PACE), 78) == figures
    line = progress.job_line("learning_rate-0.0003_rank-16_seed-2", job(12.5, **STEP, **PACE), 78)
    assert line == f"learnin…6_seed-2: {figures}"


def test_without_a_terminal_each_job_has_its_lines_and_none_comes_twice(capsys):
    output.begin_command()
    for _ in ("before the gate", "after it"):
        with progress.display() as draw:
            draw(Progress(doing="checking"))
    with progress.display() as draw:
        for step, status in enumerate(["training", "evaluating", "training", "saving", "evaluating"], 1):
            lanes = {"a": job(**STEP | {"status": status, "step": step}), "pod1": Progress(doing="working")}
            draw(Progress.of_all(lanes))
    assert capsys.readouterr().err.splitlines() == [
        "  checking",
        "  a: training, step 1 of 9000, loss 1.235",
        "  pod1: working",
    ]


def test_numbers_that_change_are_printed_now_and_then(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LINE_SECONDS", -1)
    output.begin_command()
    with progress.display() as draw:
        for step in (1, 1, 2):
            draw(job(**STEP | {"step": step}))
    assert len(capsys.readouterr().err.splitlines()) == 2


def test_the_progress_of_an_earlier_version_is_shown():
    stored = Progress(doing="training, loss 1.000", done=1, total=4, rate=None)
    assert list(map(str, stored.each_job().values())) == ["training, loss 1.000, step 1 of 4"]
