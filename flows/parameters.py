"""Parameters that several flows take, described for the UI's form."""

from typing import Annotated

from pydantic import Field

FleetName = Annotated[
    str, Field(description="The fleet block. Leave it as it is unless workspaces share this server.")
]
PodNames = Annotated[list[str] | None, Field(description="Names or tags of pods. With none, all pods.")]
AllowedCodes = Annotated[list[str] | None, Field(description="Finding codes that only warn, on the record.")]
