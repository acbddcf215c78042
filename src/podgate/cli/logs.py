"""Read a run's logs from its pods."""

import time
from collections.abc import Iterator

from podgate.agent import jobs
from podgate.agent.findings import Finding
from podgate.cli.context import options
from podgate.cli.output import err, out
from podgate.errors import PodLost
from podgate.fleet.lab import Lab
from podgate.report import terminal
from podgate.report.document import Section
from podgate.report.outcome import Outcome

LOG_BYTES = 200_000


def read_logs(lab: Lab, run: str, follow: bool, rehearsal: bool = False) -> Outcome:
    """JSON has the rehearsal's log too, after the run's."""
    reader = _Reader(lab, run, rehearsal, both=options.json and not follow)
    if follow:
        reader.follow(to_error=options.json)
    else:
        list(reader.news())
    sections = [] if follow else [Section(place, _lines(text)) for place, text in reader.texts.items()]
    closing = [] if reader.texts else [f"{run} has logged nothing{' in a rehearsal' * rehearsal}."]
    return Outcome({"run": run, "logs": reader.texts}, sections, reader.findings(), closing).judged()


class _Reader:
    def __init__(self, lab: Lab, run: str, rehearsal: bool, both: bool) -> None:
        self._lab, self._run, self._rehearsal, self._both = lab, run, rehearsal, both
        self.texts: dict[str, str] = {}
        self._read: dict[str, int] = {}
        self._ended: set[str] = set()
        self._lost: dict[str, PodLost] = {}
        self._alive = False

    def follow(self, to_error: bool) -> None:
        """Until the run has ended, or its jobs have and no flow is there to start another."""
        console, last = err if to_error else out, None
        unfinished: dict[str, str] = {}
        while True:
            run = self._lab.ledger.runs.get(self._run)
            for place, text in self.news():
                if place != last:
                    terminal.say(console, last := place, "bold")
                *whole, unfinished[place] = (
                    (unfinished.get(place, "") + text).replace("\r\n", "\n").replace("\r", "\n").split("\n")
                )
                for line in whole:
                    terminal.say(console, line)
            if not run.is_open or not (self._alive or self._lost or run.silent_seconds < 30):
                break
            time.sleep(1)
        for line in filter(None, unfinished.values()):
            terminal.say(console, line)

    def news(self) -> Iterator[tuple[str, str]]:
        self._alive, self._lost = False, {}
        for pod, folder in self._jobs():
            place = f"{pod}:{folder}/log"
            if place in self._ended or pod in self._lost:
                continue
            link = self._lab.link(self._lab.fleet.pod(pod))
            try:
                state = link.remote(jobs.status)(folder)["state"]
                text, self._read[place] = link.remote(jobs.log)(folder, LOG_BYTES, self._read.get(place, 0))
            except PodLost as lost:
                self._lost[pod] = lost
                continue
            self._alive |= state == "running"
            if state not in ("running", "absent"):
                self._ended.add(place)
            if text:
                self.texts[place] = (self.texts.get(place, "") + text)[-LOG_BYTES:]
                yield place, text

    def findings(self) -> list[Finding]:
        return [finding for lost in self._lost.values() for finding in lost.findings]

    def _jobs(self) -> list[tuple[str, str]]:
        """A run that has not come past its rehearsal has only that to show."""
        ledger, run = self._lab.ledger, self._run
        every = ledger.runs.jobs(run)
        rehearsals = [job for job in every if f"/rehearsals/{run}/" in job[1]]
        own = [job for job in every if job not in rehearsals]
        if self._rehearsal:
            return rehearsals
        if self._both:
            return own + rehearsals
        return own if ledger.gates.has_approval(run) or ledger.attempts.of_run(run) else every


def _lines(text: str) -> list[str]:
    """Of a progress bar, only the last state."""
    return [line.rstrip("\r").rpartition("\r")[2] for line in text.rstrip("\n").split("\n")]
