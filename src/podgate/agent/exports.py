"""What the controller and the trainer tell each other about an export."""

from __future__ import annotations

from typing import Literal, TypedDict

from podgate.agent.messages import Device, EvaluationRequest, MeasuredSubject, Subject

REQUEST = "export.json"
REPORT = "exported.json"
OUTPUT = "output"
Format = Literal["merged", "gguf", "ollama"]
UNQUANTIZED = ("f16", "bf16", "f32")  # The first is the default.
# Without those that need an importance matrix.
QUANTS = (
    *UNQUANTIZED,
    *(
        "Q8_0",
        "Q6_K",
        "Q5_K_M",
        "Q5_K_S",
        "Q5_1",
        "Q5_0",
        "Q4_K_M",
        "Q4_K_S",
        "Q4_1",
        "Q4_0",
        "IQ4_NL",
        "IQ4_XS",
    ),
    *("Q3_K_L", "Q3_K_M", "Q3_K_S", "IQ3_M", "IQ3_S", "Q2_K", "TQ2_0", "TQ1_0", "Q1_0", "MXFP4_MOE"),
)
MODELFILE = "Modelfile"


class Tools(TypedDict):
    """Paths on the pod. A program that could not be had is None."""

    versions: dict[str, str]
    converter: str  # convert_hf_to_gguf.py, with what it imports beside it.
    quantizer: str | None
    server: str | None
    ollama: str | None
    why_missing: str


class Request(TypedDict):
    format: int
    track: str
    device: Device
    subject: Subject
    to: Format
    quant: str | None  # In llama.cpp's spelling.
    name: str  # For the file, and for the model in Ollama.
    max_length: int  # Of the training.
    rows: list[tuple[str, str]]  # The run's own rows, dev rows first: what to call each file, and its path.
    exam: (
        EvaluationRequest | None
    )  # The sealed set, on which a quantized export is scored. It has no subjects.
    tools: Tools | None
    fingerprint: str  # For the seal.


class Difference(TypedDict):
    row: str  # As `train line 7`.
    what: Literal["prompt", "answer", "stop"]
    at: int  # The first token that differs, from 0.
    expected: str
    got: str
    near_tie: bool


class Proof(TypedDict):
    verdict: Literal["pass", "fail", "unknown"]
    why: str  # Unless it passed.
    runtime: str  # With its version.
    prompts: int
    same: int
    differences: list[Difference]


class Report(TypedDict):
    """Written whatever the verdict. Unless that is `fail`, the files are in OUTPUT, sealed."""

    format: int
    proof: Proof
    scores: dict[str, MeasuredSubject]  # On the sealed set, of the `original` and the `export`; or empty.
    warnings: list[dict[str, str]]  # Each has a code, a message and a fix.
