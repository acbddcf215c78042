"""Parameters that several flows take, described for the UI's form.

What is optional defaults to empty, since the form shows a type that allows None as a switch with no field.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import Field

from podgate.archive.planning import Proof
from podgate.runtime.forms import one_of

FleetName = Annotated[
    str, Field(description="The fleet block. Leave it as it is unless workspaces share this server.")
]
PodNames = Annotated[Sequence[str], one_of("pods", "Names or tags of pods. If empty, all pods.")]
AllowedCodes = Annotated[Sequence[str], Field(description="Finding codes that only warn, on the record.")]
PodPath = Annotated[str, one_of("pods", "POD:PATH, such as pod1:/workspace/models/v1.")]
ArchiveName = Annotated[str, one_of("archives", "One of the archives in podgate.yaml.")]
SecretsArchive = Annotated[
    str, one_of("archives", "A folder archive for secrets, which never go to the Hub.")
]
ProofKind = Annotated[Proof, Field(description="Read every byte back, or trust the Hub's listed hashes.")]
ToolsFile = Annotated[str, Field(description="The frozen tool inventory.")]
Benchmarks = Annotated[
    Sequence[str], Field(description="Files of held-out questions that must not be in training.")
]
Overrides = Annotated[Sequence[str], Field(description="Changes to the recipe: train.epochs=2")]
ColumnNames = Annotated[
    Sequence[str], Field(description="Columns to read as podgate's keys, as in prompt=question.")
]


def pods_named(given: Mapping[str, Sequence[str]]) -> str:
    return ", ".join(given["pods"]) or "all pods"


ModelName = Annotated[str, Field(description="A training run, a model, or a track for its champion.")]
