"""Credentials and personal data in rows: finding them, and taking them out."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from podgate.agent import credentials
from podgate.data.records import Record

PERSONAL = ("email address", "phone number", "card number", "social security number")
EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[A-Za-z0-9-]{1,63}(?:\.[A-Za-z0-9-]{1,63})*\.[A-Za-z]{2,}")
NUMBERS = re.compile(
    r"(?<![\w.-])(?:(?P<card>[3-6]\d{3}(?:[ -]?\d{4}){3}|3[47]\d\d[ -]?\d{6}[ -]?\d{5})|(?P<social>\d{3}-\d\d-\d{4})"
    r"|\+\d{1,3}[ -]?\(?\d{1,4}\)?(?:[ .-]?\d{2,4}){2,4}(?<=\d{2})|(?:\(\d{3}\) ?|\d{3}[-.])\d{3}[-.]\d{4})(?![\w-]|\.\d)"
)
# With digits as 0 and what may stand between them removed, a plain search says whether NUMBERS could match.
DIGITS = bytes.maketrans(b"123456789", b"000000000")


def kinds_in(line: bytes, record: Record) -> set[str]:
    """`line` is the row's JSON. Most rows are cleared by a few plain searches in it."""
    text = line.decode()
    if "\\" in text:
        text = text.replace("\\n", " ").replace("\\t", " ").replace("\\r", " ")
    if b"@" not in line and not _has_long_number(line) and next(credentials.find(text), None) is None:
        return set()
    return {kind for string in _strings([record.content(), record.extra]) for kind, _, _ in _find(string)}


def redact(value: Any, removed: Counter[str]) -> Any:
    if isinstance(value, dict):
        return {redact(key, removed): redact(inner, removed) for key, inner in value.items()}
    if isinstance(value, list):
        return [redact(inner, removed) for inner in value]
    while isinstance(value, str) and (found := sorted(_find(value), key=lambda span: (span[1], -span[2]))):
        parts, position = [], 0
        for kind, start, end in found:
            if start >= position:
                parts += [value[position:start], f"[{kind.upper()}]"]
                removed[kind] += 1
            position = max(position, end)
        value = "".join([*parts, value[position:]])
    return value


def _find(text: str) -> Iterator[tuple[str, int, int]]:
    yield from credentials.find(text)
    if "@" in text:
        yield from ((PERSONAL[0], *match.span()) for match in EMAIL.finditer(text))
    for match in NUMBERS.finditer(text) if _has_long_number(text.encode(errors="replace")) else ():
        digits = re.sub(r"\D", "", match[0])
        if _passes_luhn(digits) if match["card"] else len(digits) >= 9:
            yield (PERSONAL[2 if match["card"] else 3 if match["social"] else 1], *match.span())


def _has_long_number(text: bytes) -> bool:
    return b"000000000" in text.translate(DIGITS, b" .-()")


def _passes_luhn(digits: str) -> bool:
    doubled = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
    return sum(sum(divmod(number, 10)) for number in doubled) % 10 == 0


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _strings(inner)
