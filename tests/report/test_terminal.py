import io

import pytest
from rich.console import Console

from podgate.agent.findings import Finding
from podgate.report import terminal
from podgate.report.document import Section
from podgate.report.plot import loss_plot

RUN, MODEL = "train-3f9a2c1b07", "support-assistant-3f9a2c1b07-learning_rate-0.001"


def shown(sections, findings=(), width=80, **options):
    console = Console(file=io.StringIO(), width=width, color_system=None, **options)
    terminal.show(console, sections, findings)
    return console.file.getvalue()


@pytest.mark.parametrize("width", [60, 80, 100, 140])
@pytest.mark.parametrize(
    "section",
    [
        Section(columns=["Run", "Of", "Plan"], rows=[[RUN, "a/" * 60, "some words " * 20]]),
        Section(columns=["Model", "Status", "Parent", "Run"], rows=[[MODEL, "sealed", MODEL, RUN]] * 2),
        Section(columns=["Run", "Hash"], rows=[[RUN, "0123456789abcdef" * 8]]),
        Section(rows=[["Saved in", f"pod1:/{'long/' * 9}.podgate/runs/{RUN}/adapter"], ["Model", MODEL]]),
        *(Section(lines=[f"{'x' * length} {RUN} and `podgate attach {RUN}`."]) for length in (50, 70)),
    ],
)
def test_no_id_is_broken_and_no_line_is_too_wide(section, width):
    text = shown([section], width=width, force_terminal=True)
    assert [text.count(one) for one in (RUN, MODEL)] == [repr(section).count(one) for one in (RUN, MODEL)]
    assert max(map(len, text.splitlines())) <= max(width, 70 * bool(section.lines))


def test_a_finding_wraps_between_words_on_a_terminal_and_not_in_a_pipe():
    fix = f"{'word ' * 10}`podgate train --resume {RUN}` goes on."
    finding = Finding("a.b", "error", f"{'word ' * 12}{RUN} failed", fix)
    lines = shown([], [finding, finding], force_terminal=True).splitlines()
    assert lines[1::2] == [f"    {RUN} failed", f"       `podgate train --resume {RUN}` goes on."]
    assert shown([], [finding], force_terminal=False).splitlines()[1:] == [f"  fix: {fix}"]


def test_a_plot_keeps_a_spike_and_marks_dev_losses_and_gaps():
    train = [(step, {500: 9.0, 900: None}.get(step, 1.0)) for step in range(1, 10_001)]
    lines = loss_plot(train, [(10_000, 5.0)], width=43, height=5, plain=True)
    assert lines[:5] == ["9 |  *x", "  |  *", "  |  *" + " " * 36 + "o", "  |  *", "1 |" + "*" * 40]
    assert lines[-1].split() == ["1", "o", "dev", "loss", "x", "not", "finite", "10,000"]


@pytest.mark.parametrize(
    ("losses", "lines"), [([1], 0), ([None, None], 0), ([2, 2], 14), ([1e308, -1e299, 0], 14)]
)
def test_a_plot_takes_any_losses(losses, lines):
    assert len(loss_plot(list(enumerate(losses, 1)), [], 80)) == lines
