import html
import io
import re

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from podgate.agent.findings import Finding
from podgate.report import markdown, terminal
from podgate.report.document import Section, printable

NASTY = "a|b <img src=x> [c](d) **e** `f` \x1b[2J [red]g[/red] \u202e \udcff\n# h"


@given(
    st.text(alphabet=st.sampled_from("ab1 .-+=#*_`~[]()<>|&!\\:/\n\t"), min_size=1).filter(lambda t: "a" in t)
)
@example(NASTY)
def test_markdown_shows_any_text_as_it_is(text):
    page = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .render(markdown.render([Section(lines=[text], columns=["name"], rows=[[text]])]))
    )
    shown = [html.unescape(inner) for _, inner in re.findall(r"<(p|td)>([^<]*)</\1>", page)]
    assert shown == [printable(text).replace("\n", " ").strip()] * 2


def test_the_terminal_is_sent_no_control_codes_and_reads_no_markup():
    console = Console(file=io.StringIO(), width=200)
    terminal.show(
        console, [Section(columns=["name"], rows=[[NASTY]])], [Finding("a.b", "error", NASTY, NASTY, NASTY)]
    )
    shown = console.file.getvalue()
    assert not set("\x1b\u202e\udcff") & set(shown)
    assert shown.count(r"\x1b[2J [red]g[/red] \u202e \xff") == 4
