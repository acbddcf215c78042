"""Every finding code, with the pages that name it."""

from collections.abc import Iterator
from pathlib import Path

from tables import table

from podgate.codes import CODES


def page(root: Path) -> Iterator[str]:
    pages = {
        path.name: path.read_text() for path in sorted(root.glob("docs/*.md")) if path.stem != "reference"
    }
    rows = [
        [
            f"`{name}`",
            code.meaning,
            "can be allowed" if code.allowable else "passing" if code.passing else "",
            ", ".join(f"[{file[:-3]}]({file})" for file, text in pages.items() if f"`{name}`" in text),
        ]
        for name, code in sorted(CODES.items())
    ]
    yield "## Finding codes\n"
    yield (
        "A finding's own message says what happened and how to mend it. `--allow` works on those that can be allowed.\n"
        "A passing one [voids no approval](gates.md#what-an-approval-covers), "
        "and nor does any finding whose severity is `unknown`.\n"
    )
    yield table(["Code", "Meaning", "Kind", "Pages"], rows)
