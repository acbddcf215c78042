"""A report as plain data. Its text is never markup, whoever wrote it."""

import unicodedata
from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from podgate.agent.findings import as_text

Text = Annotated[str, BeforeValidator(as_text)]


class Section(BaseModel):
    """A heading, lines of text and a table, each optional. A table without columns is a list of facts."""

    heading: Text = ""
    lines: list[Text] = []
    columns: list[Text] = []
    rows: list[list[Text]] = []
    links: dict[str, str] = {}  # The cells that link somewhere, by their text.


def facts(heading: str, pairs: Mapping[str, object]) -> Section:
    return Section(
        heading=heading, rows=[[name, str(value)] for name, value in pairs.items() if value is not None]
    )


def printable(text: str) -> str:
    """Spell out what could steer a terminal, reorder a line or break an encoder. Newlines stay."""
    if text.isprintable():
        return text
    odd = (unicodedata.category(character)[0] == "C" and character != "\n" for character in as_text(text))
    return "".join(
        c.encode("unicode_escape").decode() if spelt else c
        for c, spelt in zip(as_text(text), odd, strict=True)
    )


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
