"""Have the UI's forms list the workspace's recipes, pods and archives.

The lists are in the fields' descriptions, and no enum, so that a form also takes what was added a moment ago.
"""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.responses import DeploymentResponse
from pydantic import Field

from podgate.fleet.pods import Fleet
from podgate.report.document import printable

Kind = Literal["recipes", "pods", "archives"]

# In a field's schema: what it lists, its description without the list, and the digest of the lists.
LISTS, PLAIN, LISTED = "x-podgate-lists", "x-podgate-plain", "x-podgate-listed"
MOST = 20


def one_of(kind: Kind, description: str) -> Any:
    """A flow's parameter that names some of these."""
    return Field(description=description, json_schema_extra={LISTS: kind, PLAIN: description})


def refresh(
    client: SyncPrefectClient, fleet: Fleet, block: str, audit: DeploymentResponse | None = None
) -> None:
    """Of the deployments that start as this workspace's. `audit`, if it is at hand, shows whether there is a need."""
    known = choices(fleet)
    digest = hashlib.sha256(repr(known).encode()).hexdigest()[:12]

    def is_behind(deployment: DeploymentResponse) -> bool:
        fields = _fields(deployment).values()
        return deployment.parameters.get("fleet") == block and any(
            LISTS in field and field.get(LISTED) != digest for field in fields
        )

    if audit and not is_behind(audit):
        return
    # audit is last, so that a refresh that was cut short is taken up again.
    deployments = client.read_deployments()
    for deployment in sorted(filter(is_behind, deployments), key=lambda one: one.name == "audit"):
        for field in (field for field in _fields(deployment).values() if LISTS in field):
            told = _listing(field[LISTS], known[field[LISTS]])
            field.update({"description": f"{field[PLAIN]} {told}", LISTED: digest})
        update = DeploymentUpdate(parameter_openapi_schema=deployment.parameter_openapi_schema)
        client.update_deployment(deployment.id, update)


def choices(fleet: Fleet) -> Mapping[str, Sequence[str]]:
    pods = [pod.name for pod in fleet.select(None)]
    return {"recipes": _recipes(fleet.root), "pods": pods, "archives": list(fleet.archives)}


def _fields(deployment: DeploymentResponse) -> dict[str, dict[str, Any]]:
    return dict((deployment.parameter_openapi_schema or {}).get("properties", {}))


def _listing(kind: str, names: Sequence[str]) -> str:
    if not names:
        return f"The workspace has no {kind} yet."
    more = f" and {len(names) - MOST} more" if len(names) > MOST else ""
    return f"For example: {names[0]}. The workspace's {kind}: {', '.join(names[:MOST])}{more}."


def _recipes(root: Path) -> list[str]:
    """All in recipes/, and beside podgate.yaml those that name a model."""
    found = sorted(root.glob("recipes/**/*.y*ml"))
    for file in sorted(root.glob("*.y*ml")):
        with contextlib.suppress(OSError):
            found += [file] if file.is_file() and b"base_model" in file.read_bytes() else []
    return [printable(str(file.relative_to(root))) for file in found]
