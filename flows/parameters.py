"""Parameters that several flows take, described for the UI's form."""

from typing import Annotated

from pydantic import Field

from podgate.archive.planning import Proof

FleetName = Annotated[
    str, Field(description="The fleet block. Leave it as it is unless workspaces share this server.")
]
PodNames = Annotated[list[str] | None, Field(description="Names or tags of pods. With none, all pods.")]
AllowedCodes = Annotated[list[str] | None, Field(description="Finding codes that only warn, on the record.")]
PodPath = Annotated[str, Field(description="POD:PATH, such as pod1:/workspace/models/v1.")]
ArchiveName = Annotated[str, Field(description="One of the archives in podgate.yaml.")]
SecretsArchive = Annotated[
    str | None, Field(description="A folder archive for secrets, which never go to the Hub.")
]
ProofKind = Annotated[Proof, Field(description="Read every byte back, or trust the Hub's listed hashes.")]
ToolsFile = Annotated[str | None, Field(description="The frozen tool inventory.")]
Benchmarks = Annotated[
    list[str] | None, Field(description="Files of held-out questions that must not be in training.")
]
Overrides = Annotated[list[str] | None, Field(description="Changes to the recipe: train.epochs=2")]
