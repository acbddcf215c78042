"""A plan: what a person approves."""

import hashlib
import json
from typing import Any, Literal

from pydantic import BaseModel, GetPydanticSchema, JsonValue

from podgate.agent.findings import Finding
from podgate.report.document import Section

REJECT = "reject"
# For a field whose schema is one of the agent's TypedDicts. It is stored as the pod sent it, since digests cover it.
AS_IT_IS = GetPydanticSchema(lambda _, handler: handler(Any))


class Plan(BaseModel):
    """Each kind of run has a model for its `inputs`, and one for its `context`."""

    format: Literal[1] = 1
    title: str
    choices: list[str]  # The first is what a plain `approve` chooses. Rejecting is always offered.
    inputs: dict[str, JsonValue]  # Actions, targets and the identity of inputs: all that the digest covers.
    context: dict[str, JsonValue] = {}  # Measurements and the like, whose change voids no approval.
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
        return list(differences(self.inputs, fresh.inputs)) or ["the choices"]


def differences(old: Any, new: Any, name: str = "") -> dict[str, tuple[Any, Any]]:
    """The old and the new value under each dotted name at which they differ."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return {} if old == new else {name: (old, new)}
    found = {}
    for key in dict.fromkeys([*old, *new]):
        found.update(differences(old.get(key), new.get(key), ".".join(filter(None, (name, key)))))
    return found
