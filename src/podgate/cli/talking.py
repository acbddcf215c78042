"""The commands that talk to a model."""

import contextlib
import json
import math
import signal
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

from podgate.cli import context
from podgate.cli.app import TEXT, USING, Model, app
from podgate.cli.output import err, notice, out
from podgate.errors import UsageError
from podgate.report import terminal
from podgate.report.document import count
from podgate.report.outcome import Outcome, Printed

if TYPE_CHECKING:
    from podgate.shipping.serving import Served

SHOWN_CHARACTERS = 60


@app.command(group=USING)
def chat(
    model: Model,
    /,
    *,
    prompt: Annotated[str | None, TEXT] = None,
    against: Literal["base"] | None = None,
    system: Annotated[str | None, TEXT] = None,
    no_tools: bool = False,
    temperature: float = 0,
    max_tokens: int = 1024,
    pod: str | None = None,
) -> Outcome:
    """Talk to a model, with the template that it was trained with.

    Args:
        prompt: answer this, and end
        against: show the base model's answers beside its own
        system: the system prompt, or "" for none (default: the one that all its rows had)
        no_tools: leave out the tools that all its rows had
        temperature: 0 is greedy
        max_tokens: the limit of each answer
        pod: a pod or a tag (default: one that has the model, or else this machine)
    """
    if prompt is None and context.options.json:
        raise UsageError("call.invalid", "--json prints one answer", "Add --prompt TEXT.")
    if prompt is not None and not prompt.strip():
        raise UsageError("call.invalid", "The prompt is empty", "Leave out --prompt for a conversation.")
    if max_tokens < 1 or not 0 <= temperature < math.inf:
        message = "--max-tokens must be 1 or more, and --temperature 0 or more"
        raise UsageError("call.invalid", message, "Correct it.")

    from podgate.cli import dialogue
    from podgate.shipping.chatting import Manner, conversation
    from podgate.shipping.habits import habits_of
    from podgate.shipping.hosts import weights_for

    with context.lab() as lab, _ended_as_by_ctrl_c():
        habits = habits_of(lab, weights := weights_for(lab.ledger, model))
        if system is None and (system := habits.system):
            notice(f"Using the system prompt that all its rows had (--system replaces it): {_start(system)}")
        if tools := None if no_tools else habits.tools:
            notice(
                f"Offering the {count(len(tools), 'tool')} that all its rows had (--no-tools offers none)."
            )
        manner = Manner(system, tools, max_tokens, temperature)
        with conversation(lab, weights, pod or "", bool(against), manner) as talk:
            about = Outcome({"run": talk.run, "model": weights.id, "system": system or None})
            if prompt is not None:
                return about + Outcome(findings=habits.findings) + dialogue.exchange(talk, prompt)
            terminal.show(err, [], habits.findings)
            dialogue.converse(talk)
            return about


@app.command(group=USING)
def serve(
    model: Model,
    /,
    *,
    port: int | None = None,
    server: Literal["auto", "vllm", "transformers"] = "auto",
    pod: str | None = None,
) -> Outcome:
    """Serve OpenAI's chat API on this machine's loopback, from a pod, until Ctrl-C.

    Args:
        port: on this machine (default: a free one)
        server: auto is vLLM where it is installed, and else `transformers serve`
        pod: a pod or a tag (default: one that has the model, or else this machine)
    """
    if not 0 <= (port or 0) <= 65535:
        raise UsageError("call.invalid", f"There is no port {port}", "Name one from 1024 to 65535.")

    from podgate.shipping import serving
    from podgate.shipping.habits import habits_of
    from podgate.shipping.hosts import weights_for

    with context.lab() as lab, _ended_as_by_ctrl_c():
        habits = habits_of(lab, weights := weights_for(lab.ledger, model))
        if habits.system:
            notice(f"All its rows had one system prompt, so a client should send it: {_start(habits.system)}")
        if habits.tools:
            notice(
                f"All its rows had the same {count(len(habits.tools), 'tool')}, which a client should send."
            )

        def announce(served: "Served", key: str) -> None:
            if context.options.json:
                told = {"ok": True, "url": served.url, "key": key, **_about(served)}
                findings = [finding.as_json() for finding in served.findings]
                print(
                    json.dumps({**told, "system": habits.system, "tools": habits.tools, "findings": findings})
                )
            else:
                terminal.show(err, [], served.findings)
                terminal.say(out, f"OPENAI_BASE_URL={served.url}\nOPENAI_API_KEY={key}")
            out.file.flush()
            notice(f"{served.model} answers from {served.pod}, through {served.server}. Ctrl-C ends it.")

        served = serving.serve(lab, weights, pod or "", port or 0, server, habits, announce)
    return Outcome(_about(served), closing=[f"{served.run}: done"])


def _about(served: "Served") -> Printed:
    return {"run": served.run, "model": served.model, "pod": served.pod, "server": served.server}


def _start(text: str) -> str:
    return " ".join(text[:SHOWN_CHARACTERS].split()) + "..." * (len(text) > SHOWN_CHARACTERS)


@contextlib.contextmanager
def _ended_as_by_ctrl_c() -> Iterator[None]:
    """So that `kill`, or a closed terminal, frees the GPU at once. `nohup` is respected."""
    may_handle = threading.current_thread() is threading.main_thread()
    numbers = [
        n for n in (signal.SIGTERM, signal.SIGHUP) if may_handle and signal.getsignal(n) == signal.SIG_DFL
    ]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
