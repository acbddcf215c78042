"""A plan: what a person approves."""

import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel

from podgate.agent.findings import Finding
from podgate.report.document import Section

REJECT = "reject"


class Plan(BaseModel):
    format: Literal[1] = 1
    title: str
    choices: list[str]  # The first is what a plain `approve` chooses. Rejecting is always offered.
    inputs: dict[str, Any]  # Actions, targets and the identity of inputs: all that the digest covers.
    context: dict[str, Any] = {}  # Measurements and the like, which may change without voiding an approval.
    uses: dict[str, list[str]] = {}  # Paths, by pod, that must not be retired while the operation runs.
    sections: list[Section] = []
    findings: list[Finding] = []
    only_adds: bool = False  # Such a plan needs no person. It is recorded like any other.

    @property
    def digest(self) -> str:
        text = json.dumps([self.choices, self.inputs], sort_keys=True, separators=(",", ":"))
        return hashlib.sha256(text.encode()).hexdigest()

    def changes(self, fresh: "Plan") -> list[str]:
        """The inputs that differ, as dotted names."""
        return _differences(self.inputs, fresh.inputs, "") or ["the choices"]


def _differences(old: Any, new: Any, name: str) -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        keys = dict.fromkeys([*old, *new])
        return [d for key in keys for d in _differences(old.get(key), new.get(key), f"{name}.{key}")]
    return [] if old == new else [name.lstrip(".")]
