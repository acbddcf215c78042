"""What the controller and the trainer tell each other, as the JSON of the files that `run_folder` names.

Runs and gates outlive an upgrade, so keys are only added. One that may be absent is in a class with `total=False`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Dict, Literal, TypedDict

if TYPE_CHECKING:
    from podgate.agent.command import Script
    from podgate.agent.seals import Seal

# Handed on unread, to a library or to a chat template.
Settings = Dict[str, Any]
Device = Literal["cpu", "cuda"]
TooLong = Literal["refuse", "drop", "truncate"]


class Pin(TypedDict):
    """A Hub model by its commit, or a folder by its digest."""

    name: str
    revision: str | None
    digest: str | None


class Chat(TypedDict):
    """A chat template as a recipe asks for it, or with `sha256`, as it is frozen."""

    name: str | None  # None for the model's own.
    text: str | dict[str, str] | None  # Jinja, or several by name.
    variables: Settings  # The recipe's chat_template_kwargs.
    fold_system: bool
    sha256: str | None
    date: str | None
    changes: list[str]
    closing: int | None  # A token that is trained after a row's last end token.


class Complaint(TypedDict):
    """A finding without its severity and pod."""

    code: str
    message: str
    fix: str


# A recipe, with only the keys that a pod reads. docs/reference.md says what they mean.


class _AdapterIfSet(TypedDict, total=False):
    dora: bool
    modules_to_save: list[str]


class Adapter(_AdapterIfSet):
    rank: int
    alpha: float
    dropout: float
    bias: Literal["none", "all", "lora_only"]
    target_modules: list[str] | None
    rslora: bool


class _TrainIfSet(TypedDict, total=False):
    group_by_prefix: bool


class Train(_TrainIfSet):
    learning_rate: float
    epochs: float
    max_steps: int | None
    batch_size: int
    micro_batch_size: int | None
    max_length: int
    save_steps: float | None
    save_total_limit: int
    eval_steps: float | None
    warmup_steps: float
    weight_decay: float
    optimizer: str
    lr_scheduler: str
    gradient_checkpointing: bool
    max_new_tokens: int
    share_prefixes: bool
    settings: Settings


class Reward(TypedDict):
    function: str | None
    model: str | None
    builtin: str | None


class Resources(TypedDict):
    strategy: str


class Promotion(TypedDict):
    function: str | None


class Data(TypedDict, total=False):
    too_long: TooLong


class _RecipeIfSet(TypedDict, total=False):
    data: Data | None


class Recipe(_RecipeIfSet):
    name: str
    job_name: str | None
    method: str
    seed: int
    quantization: str
    adapter: Adapter | None
    merge: bool
    reward: Reward | None
    train: Train
    resources: Resources
    promotion: Promotion | None
    report_to: list[str]


# The probe.


class _ProbeRequestOfARecipe(TypedDict, total=False):
    recipe: Recipe
    processes: int  # On all pods together.
    chat: Chat | None
    reward_model: str | None
    reward_script: Script | None
    samples: int  # Only encode the rows, and show so many of them.


class ProbeRequest(_ProbeRequestOfARecipe):
    base_model: str | None  # None for one that does not exist yet.
    revision: str | None
    max_length: int
    data: dict[str, str]  # Paths on the pod, by split.


class Python(TypedDict):
    executable: str
    prefix: str
    version: str


class Cuda(TypedDict):
    devices: int
    bf16: bool


class TokenCounts(TypedDict):
    total: int
    trained: int
    longest: int


class RowCounts(TypedDict):
    kept: int  # Those that are cut count too.
    dropped: int
    cut: int
    lengths: list[tuple[int, int]]  # So many tokens before any cut, and the number of such rows.


class _SampleIfKnown(TypedDict, total=False):
    tokens: int
    whole: int  # Its tokens before any cut.
    rejected: list[tuple[str, bool]]  # A preference's other side.


class Sample(_SampleIfKnown):
    line: int
    parts: list[tuple[str, bool]]  # Stretches of text, and whether each is trained. JSON makes lists of them.


class _ProbeReportOfARecipe(TypedDict, total=False):
    download_bytes: int
    pieces: int  # What the train rows come to, where documents are cut.
    rows: dict[str, RowCounts]  # By split.
    samples: list[Sample]


class ProbeReport(_ProbeReportOfARecipe):
    """What the probe did not get to is None."""

    problems: list[Complaint]
    warnings: list[Complaint]
    python: Python
    libraries: dict[str, str | None]
    optimizers: list[str]
    cuda: Cuda | None
    model: Pin | None
    reward_model: Pin | None
    tokens: dict[str, TokenCounts] | None  # By split.
    sample: Sample | None
    chat: Chat | None
    adapted: str | None  # Which weights would be trained, in words.


# A training, or its rehearsal.


class DataFile(TypedDict):
    sha256: str
    rows: int


class Git(TypedDict):
    sha: str
    dirty: bool


class Fitted(TypedDict, total=False):
    """Keys of `train` that stand in for the recipe's, which did not fit in memory."""

    micro_batch_size: int
    gradient_checkpointing: bool


class _SharingIfShared(TypedDict, total=False):
    saved: float  # The part of the tokens that is left out.
    tree_tokens: int
    kernel: str  # With one, rows run as forests, also where they have little to share.
    compiled: bool
    resident_bytes: int  # On the rehearsal's card, between passes.
    bytes_a_token: float


class Sharing(_SharingIfShared):
    """Whether prefixes that rows share are computed once."""

    path: Literal["shared", "plain"]
    reason: str


class _ManifestIfSet(TypedDict, total=False):
    chat: Chat
    fitted: Fitted | None


class Manifest(_ManifestIfSet):
    """The keys of run_manifest.json that the trainer reads."""

    format: int
    run: str
    track: str
    fingerprint: str
    recipe: Recipe
    base_model: Pin
    reward_model: Pin | None
    data: dict[str, DataFile]  # By split.
    libraries: dict[str, str | None]
    device: Device
    dtype: str
    optimizer: str
    processes: int  # On each pod.
    nodes: int
    sharing: Sharing | None  # As the rehearsal found it.
    git: Git | None


class _LaunchIfSet(TypedDict, total=False):
    reward_model: str | None  # One that podgate trained.


class Launch(_LaunchIfSet):
    """launch.json: the paths, which differ between pods."""

    format: int
    python: str  # The venv.
    data: dict[str, str]  # By split.
    reward_script: Script | None
    model: str | None  # An earlier stage's result, as is `adapter`.
    adapter: str | None
    resume: str | None  # A checkpoint.


class Node(TypedDict):
    """The argument `--node`, for a run on several pods."""

    rank: int
    address: str  # The first pod's, as the others reach it.
    port: int
    token: str  # Tells this launch from a stray one. It is no secret.


class Progress(TypedDict, total=False):
    """progress.json. The supervisor writes it too, so any key may be absent."""

    status: str
    updated: str
    pid: int | None
    track: str
    step: int
    beat: int  # Rises while work advances.
    max_steps: int | None
    epoch: float | None
    loss: float | None
    eval_loss: float | None
    lr: float | None
    checkpoint: str | None
    download: list[int]  # The bytes that have come, and all of them.
    micro_batch_size: int  # Once the model is loaded.
    error: str
    code: str


class Speed(TypedDict):
    tokens_a_second: float  # Of the rows, each counted whole.
    share_of_peak: float | None  # None on a CPU, and for a card that is not known.


class Choices(TypedDict, total=False):
    """What a method chose for itself."""

    sharing: Sharing
    speed: Speed


class RehearsalReport(Choices):
    trainable_parameters: int
    parameters: int
    peak_memory_bytes: int
    loss: float
    steps: int
    longest_step_seconds: float
    step_seconds: float
    checkpoint_bytes: int
    output_bytes: int


class ParametersHeld(TypedDict):
    loaded: int
    trained: int


class _SummaryOfSome(Choices, total=False):
    # Of the built-in methods.
    method: str
    dev_examples: int
    losses: list[float]
    dev_losses: list[tuple[int, float]]  # With their steps. JSON makes lists of them.
    metrics: dict[str, list[float | None]]
    train_seconds: float
    micro_batch_size: int
    processes: int
    device: Device
    dtype: str
    peak_memory_bytes: int
    # Of those, unless they were only rehearsed.
    best_step: int
    parameters_held: list[ParametersHeld]  # By each process.
    resumed_from: int | None
    # Of a rehearsal.
    rehearsal: RehearsalReport
    # Of all but a rehearsal.
    seal: Seal
    files: dict[str, str]
    # Of a lab's own script.
    wrote_nothing: bool
    # Added as it is written.
    minutes: float
    finished: str


class Summary(_SummaryOfSome):
    """training_summary.json."""

    job_name: str
    base_model: str | None
    train_examples: int
    eval_examples: int
    epochs: float | None
    learning_rate: float | None
    seed: int
    git_sha: str | None
    train_loss: float | None
    eval_loss: float | None
    adapter_dir: str | None
    dry_run: bool


# An evaluation.


class _SubjectIfSet(TypedDict, total=False):
    chat: Chat | None


class Subject(_SubjectIfSet):
    """A model to evaluate: `model`, or else `base_model`, with any `adapter` on it."""

    name: str
    base_model: Pin | None
    model: str | None
    adapter: str | None
    quantized: bool


class EvaluationRequest(TypedDict):
    """exam.json."""

    format: int
    track: str
    device: Device
    data: str
    sha256: str
    function: str | None
    script: Script | None
    max_new_tokens: int
    subjects: dict[str, Subject]  # By role.


class _MarkedRowIfMeasured(TypedDict, total=False):
    tokens: int  # Of the row's own answer.
    answer: str  # The start of the model's.
    cut: bool
    too_long: bool  # For the model's context, so it has no scores.
    expected: str  # The row's decision, and the model's.
    decided: str | None


class MarkedRow(_MarkedRowIfMeasured):
    line: int
    scores: dict[str, float]


class MeasuredSubject(TypedDict):
    name: str
    rows: list[MarkedRow]
    latency: float | None


class _EvaluationReportIfNumbered(TypedDict, total=False):
    scorer: int  # The first version of the scorer had no number.


class EvaluationReport(_EvaluationReportIfNumbered):
    """measured.json."""

    format: int
    dtype: str
    subjects: dict[str, MeasuredSubject]  # By role.
