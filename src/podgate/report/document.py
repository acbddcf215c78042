"""A report as plain data. Its text is never markup, whoever wrote it."""

import unicodedata
from collections.abc import Mapping

from pydantic import BaseModel


class Section(BaseModel):
    """A heading, lines of text and a table, each optional. A table without columns is a list of facts."""

    heading: str = ""
    lines: list[str] = []
    columns: list[str] = []
    rows: list[list[str]] = []


def facts(heading: str, pairs: Mapping[str, object]) -> Section:
    return Section(
        heading=heading, rows=[[name, str(value)] for name, value in pairs.items() if value is not None]
    )


def printable(text: str) -> str:
    """Spell out what could steer a terminal, reorder a line or break an encoder. Newlines stay."""
    if text.isprintable():
        return text
    return "".join(_spelled(c) if c != "\n" and unicodedata.category(c)[0] == "C" else c for c in text)


def _spelled(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # A byte of a file name that is not UTF-8.
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character.encode("unicode_escape").decode()


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
