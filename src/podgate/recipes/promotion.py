"""The rules by which a model may become its track's champion. They are frozen before it is trained."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from podgate.workspace.config import Text
from podgate.workspace.documents import Section

Function = Annotated[str, Field(pattern=r"^.+\.py:[A-Za-z_]\w*$")]
# Each is a mean over rows, and so can be compared in pairs. So is recall_CLASS.
ROW_METRICS = (
    "decision_accuracy",
    "valid_json",
    "right_tool",
    "exact_arguments",
    "fabricated_calls",
    "exact_match",
    "preference_accuracy",
    "score",
    "loss",
)
LOWER_IS_BETTER = ("fabricated_calls", "loss", "latency")
SHARES = (*(name for name in ROW_METRICS if name not in ("score", "loss")), "recall_", "precision_")
OTHER_NAMES = {
    "tool_accuracy": "right_tool",
    "argument_accuracy": "exact_arguments",
    "eval_loss": "loss",
    "held_out_loss": "loss",
}


def _ours(name: Any) -> Any:
    return OTHER_NAMES.get(name, name)


Metric = Annotated[Text, AfterValidator(_ours)]


class Promotion(Section):
    metric: Metric | None = Field(
        None, description="What a candidate must be better at, such as `loss` or `decision_accuracy`."
    )
    margin: float | None = Field(
        None, description="The 95% lower bound of the candidate's gain must exceed this."
    )
    target: float | None = Field(
        None,
        description="If the base model already reaches this value of `metric`, podgate says that no "
        "training is needed.",
    )
    floors: dict[Metric, float] | None = Field(
        None,
        description="The least value for each metric named, or the most where lower is better. Write `{}` "
        "for none.",
    )
    max_family_drop: float | None = Field(
        None, ge=0, description="How much worse in `metric` the rows of any one `family` may get."
    )
    function: Function | None = Field(
        None, description="A Python function that gives each answer a `score`, as `FILE.py:NAME`."
    )

    @field_validator("floors", mode="before")
    @classmethod
    def _one_floor_each(cls, floors: Any) -> Any:
        if isinstance(floors, dict) and len(set(map(_ours, floors))) < len(floors):
            raise ValueError("one metric has two floors, under two of its names")
        return floors

    @model_validator(mode="after")
    def _shares_not_percent(self) -> Self:
        """A largest drop of 5, meant as 5%, would let any model pass."""
        bounds = [(key, self.metric, getattr(self, key)) for key in ("margin", "target", "max_family_drop")]
        bounds += [(f"floors.{name}", name, floor) for name, floor in (self.floors or {}).items()]
        for key, metric, bound in bounds:
            if metric and metric.startswith(SHARES) and abs(bound or 0) > 1:
                mend = f"write {bound / 100:g} for {bound:g}%"
                raise ValueError(f"{key} is {bound:g}, and {metric} is from 0 to 1; {mend}")
        return self

    @property
    def script(self) -> str | None:
        return self.function and self.function.rpartition(":")[0]

    def lacking(self) -> list[str]:
        """A rule that is missing is never taken for zero."""
        needed = ("metric", "margin", "floors", "max_family_drop")
        found = [f"no promotion.{key}" for key in needed if getattr(self, key) is None]
        if self.metric and self.metric not in ROW_METRICS and not self.metric.startswith("recall_"):
            found.append(f"the metric {self.metric}, which is not one of {', '.join(ROW_METRICS)}")
        for name in self.floors or ():
            if name not in (*ROW_METRICS, "latency") and not name.startswith(("recall_", "precision_")):
                found.append(f"a floor for {name}, which is not measured")
        if "score" in (self.metric, *(self.floors or ())) and not self.function:
            found.append("no promotion.function to give the score")
        return found


def sign(metric: str) -> int:
    return -1 if metric in LOWER_IS_BETTER else 1


def reaches(metric: str, value: float, bound: float) -> bool:
    """Where lower is better, a floor or a target is the most that is allowed."""
    return sign(metric) * (value - bound) >= -1e-9


def rule_called(name: str, primary: str) -> tuple[str | None, int]:
    """Our key for a rule of another program, such as accuracy_max_drop, and the sign to give its number."""
    words = re.split(r"[_ -]", name)
    kind = {*words} & {"min", "max", "floor", "drop", "regression", "gain", "improvement", "family", "per"}
    metric = _ours("_".join(word for word in words if word not in kind))
    is_primary = metric in ("", "primary", _ours(primary))
    is_primary |= metric == "accuracy" and primary.endswith(metric)
    metric = _ours(primary) if is_primary else metric
    if is_primary and kind - {"per", "family"} in ({"max", "drop"}, {"max", "regression"}):
        if "family" in kind:
            return "max_family_drop", 1
        return (None, 1) if "per" in kind else ("margin", -1)
    if is_primary and kind in ({"min", "gain"}, {"min", "improvement"}):
        return "margin", 1
    is_bound = kind in ([{"max"}] if metric in LOWER_IS_BETTER else [{"min"}, {"floor"}])
    return (f"floors.{metric}" if is_bound and metric in ROW_METRICS else None), 1
