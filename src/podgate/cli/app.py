"""The tree of commands, and the parameters that several of them take."""

from collections.abc import Sequence
from typing import Annotated, Literal

from cyclopts import App, Group, Parameter, Token

app = App(
    name="podgate",
    help="Run a small lab's GPU pods and its fine-tuning.",
    help_epilogue="Exit status: 0 done, 1 failed or refused, 2 bad call or configuration, 3 waiting at a gate.",
    help_format="plaintext",
    version_flags=[],
    default_parameter=Parameter(negative=(), allow_repeating=True, json_list=False),
    result_action="return_value",
    exit_on_error=False,
    print_error=False,
)
app["--help"].show = False
EVERY_DAY, WORKSPACE, PODS, RENTING, DATA, TRAINING, USING, ARCHIVES, RUNS = map(
    Group.create_ordered,
    (
        "Every day",
        "Workspace",
        "Pods",
        "Renting",
        "Data",
        "Training and models",
        "Using a model",
        "Archives",
        "Gates and runs",
    ),
)


def _names(_: object, tokens: Sequence[Token]) -> list[str]:
    lists = [[name.strip() for name in token.value.split(",") if name.strip()] for token in tokens]
    if not all(lists):  # An empty shell variable must not come to mean every pod.
        raise ValueError("name at least one")
    return [name for names in lists for name in names]


def _person(_: object, tokens: Sequence[Token]) -> str:
    if not (name := tokens[-1].value.strip()):
        raise ValueError("the name is empty")
    return name


NAMES = Parameter(converter=_names)
PERSON = Parameter(converter=_person)
TEXT = Parameter(allow_leading_hyphen=True)

Pods = Annotated[
    list[str] | None, NAMES, Parameter(alias="--tag", help="names or tags of pods, as A,B (default: all)")
]
Allow = Annotated[list[str] | None, NAMES, Parameter(help="only warn of this finding code, on the record")]
Detach = Annotated[bool, Parameter(help="after the approval, leave the run to the worker and return")]
By = Annotated[str | None, PERSON, Parameter(help="your name, for the record (default: the login name)")]
Note = Annotated[str, TEXT, Parameter(help="a reason, for the record")]
Overrides = Annotated[list[str] | None, Parameter(name="--set", help="change a key of the recipe: KEY=VALUE")]
Model = Annotated[str, Parameter(help="a run, a model, or a track for its champion")]
ToArchive = Annotated[str, Parameter(help="one of the archives in podgate.yaml")]
Proof = Annotated[
    Literal["read", "listing"], Parameter(help="read every byte back, or trust the Hub's listed hashes")
]
