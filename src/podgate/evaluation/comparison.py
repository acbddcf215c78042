"""An evaluation as people and programs read it."""

from collections.abc import Mapping

from podgate.agent.findings import Finding
from podgate.evaluation.exam import Exam
from podgate.evaluation.verdict import FEWEST_GROUPS, Gain, gain_of, interval, judge, verdict_of
from podgate.ledger.evaluations import Evaluation, Marks, Role, Subject
from podgate.ledger.ledger import Ledger
from podgate.recipes.promotion import ROW_METRICS, Promotion
from podgate.report.document import Section, count, facts
from podgate.report.outcome import Outcome, Printed
from podgate.training.metrics import by_family, classes_of, figures, means, value_of

# In place of a metric that the recipe does not name.
TELLING = ("decision_accuracy", "score", "preference_accuracy", "loss")
SHOWN_ROWS, SHOWN_CHARACTERS = 10, 90
# Among so many candidates, one is likely to pass a 95% bound by luck.
WORN = 10


def compare(ledger: Ledger, evaluation: Evaluation, exam: Exam, rules: Promotion) -> Outcome:
    """Its errors and unknowns are the objections to a promotion."""
    subjects, (uses, candidates) = evaluation.subjects, ledger.evaluations.uses(evaluation.exam)
    measured = figures(subjects["base"])
    metric = rules.metric if rules.metric in measured else next(name for name in TELLING if name in measured)
    gain = gain_of(evaluation, metric) if evaluation.candidate else None
    counted = gain if metric == rules.metric else None
    objections = list(judge(evaluation, rules, counted)) if evaluation.candidate else []
    groups = len({question.group for question in exam.questions.values()})
    models = {role: _model(subject) for role, subject in subjects.items()}
    data = {
        **evaluation.model_dump(include={"track", "candidate", "incumbent"}),
        "evaluation": evaluation.run_id,
        "rows": len(exam.questions),
        "groups": groups,
        "uses": uses,
        "metric": metric,
        "models": models,
        "verdict": verdict_of(objections) if evaluation.candidate else None,
        "gain": gain and {key: getattr(gain, key) for key in ("mean", "lower_bound", "groups", "families")},
        "worse": [_worse(exam, metric, *pair) for pair in gain.worse] if gain else [],
    }
    told = {
        "Verdict": data["verdict"] and f"{data['verdict']}, against the {evaluation.rival}",
        "Gain": gain and _gain(gain, rules),
        **{role.title(): subjects[role].name for role in reversed(subjects)},
        "Sealed set": f"{count(len(exam.questions), 'row')} in {count(groups, 'group')}; "
        f"used {count(uses, 'time')}, for {count(candidates, 'candidate')}",
        "Measured": "on {pod}, {device}, {dtype}".format(**evaluation.conditions),
    }
    tables = [overall(models, groups), *_classes(subjects["base"].rows, models), *_families(models, metric)]
    warnings = []
    if candidates >= WORN:
        message = f"This sealed set has judged {candidates} candidates, so a win on it may be luck"
        warnings.append(Finding("eval.worn", "warning", message, "Seal a fresh one."))
    if cut := [f"{model['cut']} of the {role}'s" for role, model in models.items() if model["cut"]]:
        message = (
            f"Answers were cut off before their end, and are marked as far as they came: {', '.join(cut)}"
        )
        fix = "If they only needed more room, give the next training a higher train.max_new_tokens."
        warnings.append(Finding("eval.cut", "warning", message, fix))
    if unread := {row.line for subject in subjects.values() for row in subject.rows if row.too_long}:
        message = f"No score counts {count(len(unread), 'sealed row')} that a model's context cannot hold"
        warnings.append(Finding("eval.cut", "warning", message, "Seal shorter rows for the next training."))
    return Outcome(data, [facts("", told), *tables, *_rows(data["worse"])], [*warnings, *objections])


def _model(subject: Subject) -> Printed:
    found, intervals = figures(subject), {}
    for metric in (metric for metric in ROW_METRICS if metric in found):
        rows = [row for row in subject.rows if metric in row.scores]
        intervals[metric] = interval([row.scores[metric] for row in rows], [row.group for row in rows])
    families = {name: {"rows": len(rows), **means(rows)} for name, rows in by_family(subject.rows).items()}
    return {
        "name": subject.name,
        "metrics": found,
        "intervals": intervals,
        "families": families,
        "cut": sum(row.cut for row in subject.rows),
    }


def _gain(gain: Gain, rules: Promotion) -> str:
    bound = "unknown" if gain.lower_bound is None else f"{gain.lower_bound:+.3f}"
    margin = "" if rules.margin is None else f", against a margin of {rules.margin:g}"
    return f"{gain.mean:+.3f} in {gain.metric}; its 95% lower bound is {bound}{margin}"


def overall(models: Mapping[Role, Printed], groups: int) -> Section:
    def cell(model: Printed, metric: str) -> str:
        bounds = model["intervals"].get(metric)
        return _number(model["metrics"].get(metric)) + (
            " ({:.2f} to {:.2f})".format(*bounds) if bounds else ""
        )

    names = [name for name in (*ROW_METRICS, "latency") if name in models["base"]["metrics"]]
    rows = [
        [name + " (s)" * (name == "latency"), *(cell(m, name) for m in models.values())] for name in names
    ]
    heading = "Overall, with 95% intervals over groups" if groups >= FEWEST_GROUPS else "Overall"
    return Section(heading=heading, columns=["Metric", *map(str.title, models)], rows=rows)


def _classes(marks: list[Marks], models: Mapping[Role, Printed]) -> list[Section]:
    def cell(found: dict[str, float], name: str) -> str:
        return " / ".join(_number(found.get(f"{kind}_{name}"), 2) for kind in ("precision", "recall"))

    rows = [
        [name, *(cell(model["metrics"], name) for model in models.values())] for name in classes_of(marks)
    ]
    table = Section(heading="Precision / recall", columns=["Class", *map(str.title, models)], rows=rows)
    return [table] if rows else []


def _families(models: Mapping[Role, Printed], metric: str) -> list[Section]:
    rows = [
        [name, str(found["rows"]), *(_number(m["families"][name].get(metric)) for m in models.values())]
        for name, found in models["base"]["families"].items()
    ]
    table = Section(
        heading=f"{metric} by family", columns=["Family", "Rows", *map(str.title, models)], rows=rows
    )
    return [table] if rows[1:] else []


def _worse(exam: Exam, metric: str, old: Marks, new: Marks) -> Printed:
    return {
        **new.model_dump(include={"line", "family", "expected"}),
        "request": exam.questions[new.line].request[:400],
        **{
            when: {"value": value_of(marks, metric), "answer": marks.answer}
            for when, marks in (("before", old), ("now", new))
        },
    }


def _rows(worse: list[Printed]) -> list[Section]:
    def cell(side: Printed) -> str:
        return _brief(side["answer"] or "") if side["value"] in (0, 1) else _number(side["value"])

    rows = [
        [str(r["line"]), _brief(r["request"]), cell(r["before"]), cell(r["now"])] for r in worse[:SHOWN_ROWS]
    ]
    heading = f"{count(len(worse), 'row')} got worse" + f"; the first {SHOWN_ROWS}" * (
        len(worse) > SHOWN_ROWS
    )
    return [Section(heading=heading, columns=["Line", "Request", "Before", "Now"], rows=rows)] if rows else []


def _brief(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[: SHOWN_CHARACTERS - 1]}…"


def _number(value: float | None, digits: int = 3) -> str:
    return "-" if value is None else f"{value:.{digits}f}"
