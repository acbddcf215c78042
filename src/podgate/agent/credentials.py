"""Credentials that can be told by their shape, in files to archive and in rows to train on."""

from __future__ import annotations

import re
from typing import Iterator

# Each with a plain part of it: looking for that first is many times faster than the pattern.
SHAPES = [
    (name, part, re.compile(pattern))
    for name, part, pattern in (
        (
            "private key",
            "PRIVATE KEY",
            r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\\n|\s)*[\w+/:-]{8}[\s\S]*?(?:-----END [A-Z ]*-----|\Z)",
        ),
        ("Hugging Face token", "hf_", r"hf_[A-Za-z0-9]{30,}"),
        ("GitHub token", "gh", r"gh[pousr]_[A-Za-z0-9]{30,}"),
        ("GitHub token", "github_pat_", r"github_pat_\w{40,}"),
        ("AWS key", "AKIA", r"AKIA[0-9A-Z]{16}"),
        ("AWS secret", "ecret_access_key", r"ecret_access_key\W{1,6}(?P<secret>[A-Za-z0-9/+]{40})"),
        ("AWS secret", "SECRET_ACCESS_KEY", r"SECRET_ACCESS_KEY\W{1,6}(?P<secret>[A-Za-z0-9/+]{40})"),
        ("API key", "sk-", r"(?<![A-Za-z0-9])sk-(?:(?:ant|proj)-[\w-]{24,}|[A-Za-z0-9]{32,})"),
        ("Stripe key", "k_live_", r"[sr]k_live_[A-Za-z0-9]{20,}"),
        ("Slack token", "xox", r"xox[abprs]-[\w-]{20,}"),
        ("Google key", "AIza", r"AIza[\w-]{35}"),
        ("W&B key", "WANDB_API_KEY", r"WANDB_API_KEY\W{1,4}(?P<secret>\w{40,})"),
        ("web token", "eyJ", r"eyJ[\w-]{10,2000}\.eyJ[\w-]{10,}\.[\w-]{10,}"),
        (
            "password in an address",
            "://",
            r"://[^/\s:@\"]{1,99}:(?!(?i:pass(?:word)?|pwd)@|[$<{*\[])(?P<secret>[^/\s@\"]{3,200})@",
        ),
    )
]


def find(text: str) -> Iterator[tuple[str, int, int]]:
    """The kind, start and end of each."""
    for name, part, pattern in SHAPES:
        if part[-1] in text and part in text:  # One character is found many times faster.
            for match in pattern.finditer(text):
                yield (name, *match.span("secret" if pattern.groupindex else 0))
