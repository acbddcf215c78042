"""Serve a model from a pod, once the server has shown that it answers as the trained model does."""

import contextlib
import json
import queue
import re
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from podgate.agent import talking
from podgate.agent.findings import Finding, faults
from podgate.agent.site import MANAGED
from podgate.errors import Blocked, PodError
from podgate.evaluation.measuring import subject_of
from podgate.fleet.lab import Lab
from podgate.fleet.link import CHANNELS, Link
from podgate.fleet.pods import Pod
from podgate.ledger.checkpoints import Checkpoint
from podgate.shipping.gateway import CHAT, Gateway, Post
from podgate.shipping.habits import Habits
from podgate.shipping.holding import Held, holding, own_run
from podgate.shipping.hosts import host_for

Server = Literal["auto", "vllm", "transformers"]
# Each carries CHANNELS requests at a time. The lease has another, so that no load can starve it.
CONNECTIONS = 8
GREETING = talking.Asked(messages=[{"role": "user", "content": "Hello."}], tools=None)
OTHER_WAYS = (
    "Try the other --server, or serve a merged model. `podgate chat MODEL` runs the model as it was trained."
)


@dataclass(frozen=True)
class Served:
    run: str
    model: str
    pod: str
    server: str
    url: str
    findings: list[Finding]


def serve(
    lab: Lab,
    model: Checkpoint,
    pod: str,
    port: int,
    server: Server,
    habits: Habits,
    announce: Callable[[Served, str], None],
) -> Served:
    """Until it is interrupted. Only `announce` is told the key."""
    name, trials = re.sub(r"[^\w.-]", "-", model.id), habits.examples or [GREETING]
    with Gateway(port) as gateway, own_run(lab, "serve", model) as run:
        health, gpus = host_for(run, model, pod)
        vllm, findings = _choose(run.link(health.pod), model, server)
        request = talking.Request(
            format=1,
            track=model.track,
            device="cuda" if gpus else "cpu",
            model=subject_of(run, model, health.pod),
            base=None,
            serving=talking.Serving(name=name, vllm=vllm, trials=trials),
        )
        with holding(run, health.pod, request) as held:
            ready = held.load()
            with _way_to(lab, health.pod, ready["socket"]) as post:
                run.report("comparing the server with the trained model")
                findings += dict.fromkeys(_try_out(post, name, trials, ready))
                if faults(findings):
                    raise Blocked.by(faults(findings)[:1])
                kind = "vllm" if vllm else "transformers"
                served = Served(run.id, name, health.pod.name, kind, gateway.url, habits.findings + findings)
                with gateway.open_to(name, post), contextlib.suppress(KeyboardInterrupt):
                    run.report(f"serving on {health.pod.name}")
                    announce(served, gateway.key)
                    _wait(held)
    return served


def _wait(held: Held) -> None:
    while True:
        time.sleep(0.5)
        held.check()


def _choose(link: Link, model: Checkpoint, server: Server) -> tuple[str | None, list[Finding]]:
    """vLLM's program, or None for `transformers serve`."""
    if server == "transformers":
        return None, []
    pod = link.pod
    venvs = [venv for venv in (pod.trainer_venv, pod.venv) if venv and venv != MANAGED]
    program, lacking = link.remote(talking.find_vllm)(venvs), _beyond_vllm(model)
    why = (
        f"vLLM does not load an adapter with {lacking}" if program else f"No vLLM is in {' or '.join(venvs)}"
    )
    if program and not lacking:
        return program, []
    if server == "vllm":
        raise Blocked("serve.vllm", why, "Leave out --server.", pod.name)
    fix = "A model that was trained with `merge: true` runs in vLLM."
    return None, [
        Finding("serve.vllm", "warning", f"{why}, so transformers serves it", fix)
    ] if program else []


def _beyond_vllm(model: Checkpoint) -> str:
    recipe = model.manifest["recipe"]
    if model.kind != "adapter" or not (adapter := recipe["adapter"]):
        return ""
    has = {
        "DoRA": adapter.get("dora"),
        "modules_to_save": adapter.get("modules_to_save"),
        "trained biases": adapter["bias"] != "none",
        "a 4-bit base": recipe["quantization"] == "4bit",
    }
    return " and ".join(name for name, is_so in has.items() if is_so)


@contextlib.contextmanager
def _way_to(lab: Lab, pod: Pod, socket: str) -> Iterator[Post]:
    """Each request is a call of the agent, so sshd need not forward ports. A connection opens when first needed."""
    with contextlib.ExitStack() as labs:
        free: queue.LifoQueue[Link] = queue.LifoQueue()
        for _ in range(CONNECTIONS):
            own = Lab(lab.fleet, lab.ledger, lab.keys, provider_keys=lab.provider_keys)
            for link in [labs.enter_context(own).link(pod)] * CHANNELS:
                free.put(link)

        def post(path: str, body: bytes) -> Generator[bytes, None, None]:
            link = free.get()
            try:
                yield from link.remote(talking.post)(socket, path, [body])
            finally:
                free.put(link)

        yield post


def _try_out(post: Post, name: str, trials: list[talking.Asked], ready: talking.Ready) -> Iterator[Finding]:
    """The template is tried through the chat API, and the weights on plain text, which no parser rewrites."""

    def ask(path: str, **body: object) -> Any:
        head, *chunks = post(path, json.dumps({"model": name, "temperature": 0, **body}).encode())
        if json.loads(head)[0] != 200:
            said = b"".join(chunks).decode(errors="replace")[:500]
            raise PodError(
                "serve.failed", f"The server refused a prompt of the run's own: {said}", OTHER_WAYS
            )
        return json.loads(b"".join(chunks))

    for trial, expected in zip(trials, ready["expected"], strict=True):
        tools = {"tools": trial["tools"], "tool_choice": "none"} if trial["tools"] else {}
        counted = ask(CHAT, messages=trial["messages"], max_tokens=1, **tools)["usage"]["prompt_tokens"]
        if more := counted - expected["prompt_tokens"]:
            message = f"The server's prompt differs from the trained one by {more:+} tokens"
            if tools:  # Servers write a tool's definition anew, each in its own way.
                yield Finding("serve.differs", "warning", f"{message}, where there are tools", OTHER_WAYS)
            else:
                yield Finding("serve.differs", "error", message, OTHER_WAYS)
        if expected["tokens"]:
            said = ask("/v1/completions", prompt=expected["text"], max_tokens=expected["tokens"])
            got, wanted = (text.strip(" \ufffd") for text in (said["choices"][0]["text"], expected["answer"]))
            if got != wanted:
                message = f"The server says {got!r} where the trained model says {wanted!r}"
                yield Finding("serve.differs", "error", message, OTHER_WAYS)
        if tools and not ready["reads_calls"]:
            message = (
                "The server cannot read this template's tool calls, so a client gets none in `tool_calls`"
            )
            yield Finding("serve.calls", "warning", message, "Train with a template such as qwen2_5.")
    if not any(expected["is_telling"] for expected in ready["expected"]):
        message = (
            "No trial tells the trained model from its base, so it is not shown that the trained one answers"
        )
        fix = "Compare them with `podgate chat MODEL --against base`."
        yield Finding("serve.unproven", "warning", message, fix)
