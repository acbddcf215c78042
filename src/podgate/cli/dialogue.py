"""A conversation in a terminal. What a model says is only ever text there."""

import contextlib
import importlib
from collections.abc import Callable, Iterator

from rich import box
from rich.live import Live
from rich.table import Table
from rich.text import Text

from podgate.agent.findings import Finding, as_text
from podgate.cli import context
from podgate.cli.output import err, notice, out
from podgate.report import terminal
from podgate.report.document import printable
from podgate.report.outcome import Outcome
from podgate.shipping.chatting import BASE, TRAINED, Conversation, Unanswered

CLEAR = "/clear"
Hear = Callable[[str, str], None]


def converse(talk: Conversation) -> None:
    """A turn for each line, until the input ends. In a pipe, a turn that fails ends it."""
    if is_typed := context.is_interactive():
        with contextlib.suppress(ImportError):
            importlib.import_module("readline")  # With it, `input` edits lines and recalls them.
        notice(f"{CLEAR} starts anew, and Ctrl-D ends.")
    with contextlib.suppress(EOFError, *[KeyboardInterrupt] * is_typed):
        while True:
            line = as_text(input("> " if is_typed else "")).strip()
            if line == CLEAR:
                talk.clear()
            elif line:
                try:
                    terminal.show(err, [], exchange(talk, line).findings)
                except Unanswered as error:
                    if not is_typed:
                        raise
                    terminal.show(err, [], error.findings)
    if is_typed:
        print()


def exchange(talk: Conversation, text: str) -> Outcome:
    if context.options.json:
        said = talk.say(text, lambda side, more: None)
    else:
        with _side_by_side(talk.sides) if BASE in talk.sides else _running_text() as hear:
            said = talk.say(text, hear)
    cut = [
        Finding("chat.cut", "warning", f"The {side} model's answer was cut off", "Raise --max-tokens.")
        for side in said
        if said[side]["is_cut"]
    ]
    base = {"base_answer": said[BASE]["answer"]} if BASE in said else {}
    return Outcome({"answer": said[TRAINED]["answer"], **base}, findings=cut)


@contextlib.contextmanager
def _running_text() -> Iterator[Hear]:
    try:
        yield lambda side, more: print(printable(more), end="", flush=True)
    finally:
        print(flush=True)


@contextlib.contextmanager
def _side_by_side(sides: list[str]) -> Iterator[Hear]:
    texts = dict.fromkeys(sides, "")

    def table() -> Table:
        made = Table(box=box.SIMPLE_HEAD, show_edge=False, expand=True)
        for side in sides:
            made.add_column(side, ratio=1, overflow="fold")
        made.add_row(*(Text(printable(text)) for text in texts.values()))
        return made

    def hear(side: str, more: str) -> None:
        texts[side] += more

    try:
        with Live(console=out, get_renderable=table, transient=True):
            yield hear
    finally:
        out.print(table())
