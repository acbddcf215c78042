"""A conversation with a model, and with its base."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from podgate.agent import messages, talking
from podgate.errors import Blocked, PodError, PodgateError
from podgate.evaluation.measuring import subject_of
from podgate.fleet.context import RunContext
from podgate.fleet.lab import Lab
from podgate.ledger.checkpoints import Checkpoint
from podgate.shipping.holding import Held, holding, own_run
from podgate.shipping.hosts import host_for
from podgate.training.ancestry import ancestors

TRAINED, BASE = "trained", "base"


@dataclass(frozen=True)
class Manner:
    system: str | None
    tools: list[talking.Tool] | None
    max_tokens: int
    temperature: float


class Unanswered(PodgateError):
    """This turn failed. The conversation can go on without it."""


class Conversation:
    """Each side hears the user, and its own answers."""

    def __init__(self, held: Held, socket: str, sides: list[str], manner: Manner) -> None:
        self.run, self.sides = held.run.id, sides
        self._held, self._socket, self._manner = held, socket, manner
        self.clear()

    def clear(self) -> None:
        opening = [{"role": "system", "content": self._manner.system}] if self._manner.system else []
        self._history: dict[str, list[talking.Message]] = dict.fromkeys(self.sides, opening)

    def say(self, text: str, hear: Callable[[str, str], None]) -> dict[str, talking.Said]:
        """`hear` is given a side and the next piece of its answer."""
        asked = {side: [*past, {"role": "user", "content": text}] for side, past in self._history.items()}
        said = {side: self._answer(side, asked[side], hear) for side in self.sides}
        self._history = {side: [*asked[side], said[side]["message"]] for side in self.sides}
        return said

    def _answer(
        self, side: str, asked: list[talking.Message], hear: Callable[[str, str], None]
    ) -> talking.Said:
        held, manner = self._held, self._manner
        turn = talking.Turn(
            messages=asked,
            tools=manner.tools,
            of_base=side == BASE,
            max_tokens=manner.max_tokens,
            temperature=manner.temperature,
        )
        last = talking.Said()
        try:
            for line in held.link.remote(talking.ask)(self._socket, [json.dumps(turn).encode()]):
                if "more" in (last := json.loads(line)):
                    hear(side, last["more"])
        except PodError:
            if held.link.remote(talking.listens)(self._socket):  # Or else the job's own end says more.
                raise
        if "answer" in last:
            return last
        if "error" in last:
            fix = "Shorten or change it. In a conversation, /clear starts anew."
            raise Unanswered("chat.unanswered", f"The model cannot answer this: {last['error']}", fix)
        raise held.ending()


@contextlib.contextmanager
def conversation(
    lab: Lab, model: Checkpoint, pod: str, against_base: bool, manner: Manner
) -> Iterator[Conversation]:
    with own_run(lab, "chat", model) as run:
        health, gpus = host_for(run, model, pod)
        request = talking.Request(
            format=1,
            track=model.track,
            device="cuda" if gpus else "cpu",
            base=_base_of(run, model) if against_base else None,
            model=subject_of(run, model, health.pod),
            serving=None,
        )
        with holding(run, health.pod, request) as held:
            socket = held.load()["socket"]
            run.report(f"talking on {health.pod.name}")
            yield Conversation(held, socket, [TRAINED, BASE] if against_base else [TRAINED], manner)


def _base_of(run: RunContext, model: Checkpoint) -> messages.Subject:
    """What the first stage began from. It gets the same template, so that only the weights differ."""
    for one in reversed(list(ancestors(run.ledger, model))):
        if pin := one.manifest["base_model"]:
            chat = model.manifest.get("chat")
            return messages.Subject(
                name=pin["name"], base_model=pin, model=None, adapter=None, quantized=False, chat=chat
            )
    raise Blocked("model.unknown", f"{model.id} has no base model on record", "Leave out --against.")
