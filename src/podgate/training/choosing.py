"""Choose the pods that a training may use. After the approval, they are the ones that were shown."""

from collections.abc import Sequence

from podgate.agent import command
from podgate.agent.findings import Finding
from podgate.errors import Blocked
from podgate.fleet.health import PodHealth
from podgate.fleet.lab import Lab
from podgate.fleet.pods import Pod
from podgate.report.outcome import Outcome
from podgate.training import placement
from podgate.training.checking import Checked
from podgate.training.manifest import Inputs
from podgate.training.planning import run_named
from podgate.training.surveying import Survey


def offered(lab: Lab, checked: Checked, named: str, approved: Inputs | None) -> list[Pod]:
    if approved:
        return [lab.fleet.pod(name) for name in approved.all_pods()]
    earlier = next((recipe.resume_from for recipe in checked.recipes if recipe.resume_from), "/")
    if not named and not earlier.startswith("/"):  # That run's pod has the checkpoints.
        named = next(
            (pod for pod in lab.ledger.attempts.pods_of(run_named(lab, earlier)) if pod in lab.fleet.pods), ""
        )
    return lab.fleet.for_work(named)


class Choice:
    """A survey is dear, so only the best pods get one. Where one fails it, the next takes its place."""

    def __init__(self, lab: Lab, checked: Checked, examined: Sequence[PodHealth], is_approved: bool) -> None:
        self._checked, self._is_approved = checked, is_approved
        self._unfit = [found for health in examined for found in placement.obstacles(checked.recipes, health)]
        self._surveys: dict[str, Survey] = {}
        self._refused = Outcome()
        if not is_approved:
            self._left = placement.rank(lab, checked.recipes, examined)
        elif self._unfit:
            raise Blocked.by(self._unfit)
        else:
            self._left = [placement.Candidate(health, 1, []) for health in examined]

    def unsurveyed(self) -> list[PodHealth]:
        return [one.health for one in self._best() if one.health.pod.name not in self._surveys]

    def note(self, pods: Sequence[PodHealth], surveys: Sequence[Survey | Outcome]) -> None:
        for health, survey in zip(pods, surveys, strict=True):
            if isinstance(survey, Outcome):
                self._refuse(health, survey)
            elif unlike := self._unlike_the_others(survey):
                differs = Finding("pod.differs", "error", unlike, "Run `podgate sync`.", health.pod.name)
                self._refuse(health, Outcome(findings=[differs], verdict="blocked"))
            else:
                self._surveys[health.pod.name] = survey

    @property
    def surveys(self) -> list[Survey]:
        return [self._surveys[one.health.pod.name] for one in self._best()]

    @property
    def warnings(self) -> list[Finding]:
        """About the pods that were passed over, and the busy ones."""
        found = [
            Finding("pod.passed_over", "warning", f.message, f.fix, f.pod) for f in self._refused.findings
        ]
        if not (all if self._checked.nodes > 1 else any)(one.room for one in self._best()):
            for busy in (one for one in self._best() if not one.room):
                message = f"The run will queue: {'; '.join(busy.taken)}"
                found.append(Finding("pod.busy", "warning", message, "", busy.health.pod.name))
        return found

    def _best(self) -> list[placement.Candidate]:
        if not self._left or (self._is_approved and self._refused.findings):
            raise self._refused.as_error()
        if self._is_approved:
            return self._left
        if self._checked.nodes > 1:
            return placement.nodes_for(
                self._checked.nodes, self._left, [*self._unfit, *self._refused.findings]
            )
        return placement.enough_for(len(self._checked.pipeline.cells), self._left)

    def _refuse(self, health: PodHealth, why: Outcome) -> None:
        self._refused += why
        self._left = [one for one in self._left if one.health is not health]

    def _unlike_the_others(self, survey: Survey) -> str | None:
        first = next(iter(self._surveys.values()), survey)
        code = [
            {name: command.code_of(script) for name, script in one.setup.scripts.items()}
            for one in (first, survey)
        ]
        if first.models != survey.models or code[0] != code[1]:
            return f"Its base model or scripts are not the same as on {first.setup.pod}"
        for recipe in (recipe for recipe in self._checked.recipes if recipe.resources.nodes > 1):
            if listed := survey.setup.unlike(first.setup, recipe):
                return f"It cannot train together with {first.setup.pod}: {listed}"
        return None
