"""A tiny model that has learnt a few answers and a call, on a pod that is reached by SSH. It is trained once."""

import atexit
import contextlib
import functools
import json
import os
import signal
import uuid
from types import SimpleNamespace

from podgate.agent import claims
from podgate.practice.pods import PracticePod, make_venv
from support.direct import Direct
from support.workspace import finish, until

SYSTEM = "Be brief."
TOOLS = [{"type": "function", "function": {"name": "clock"}}]
PONG = "pong é\x1b[2J"
# Not the base model's, so that an answer shows which of the two was used.
TEMPLATE = (
    "{% if tools %}{{ '<|im_start|>can ' + tools[0].function.name + '<|im_end|>\\n' }}{% endif %}"
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content }}"
    "{% for call in message.tool_calls or [] %}"
    """{{ '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' }}"""
    "{{ call.function.arguments | tojson + '}\\n</tool_call>' }}"
    "{% endfor %}"
    "{{ '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
CALL = {
    "content": "",
    "tool_calls": [{"type": "function", "function": {"name": "clock", "arguments": {"h": 1}}}],
}
TALKS = [["ping", PONG, "more", "twice"], ["more", "of what?"], ["time?", CALL]]


def turns(*said):
    roles = ["user", "assistant"] * len(said)
    messages = [{"role": r, **(s if isinstance(s, dict) else {"content": s})} for r, s in zip(roles, said)]  # noqa: B905
    return [{"role": "system", "content": SYSTEM}, *messages]


@functools.cache
def trained(model):
    root = model.parent / "talking"
    pod = PracticePod(root, f"pod-{uuid.uuid4().hex[:6]}")
    pod.start(env={"HF_HOME": str(pod.workspace / "hf")})
    atexit.register(pod.stop)
    make_venv(pod.venv, borrow=True)
    lab = Direct(root / "lab").configure({pod.name: pod.entry()})
    rows = [{"messages": turns(*talk), "tools": TOOLS} for talk in TALKS]
    (lab.root / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (lab.root / "own.jinja").write_text(TEMPLATE)
    recipe = {
        "name": "tiny",
        "base_model": str(model),
        "data": {"train": "train.jsonl"},
        "chat_template": "own.jinja",
        "adapter": {"dropout": 0, "rank": 24},
        "train": {"learning_rate": 0.01, "max_steps": 120, "batch_size": 3, "max_length": 256},
    }
    lab.write("recipe.yaml", recipe)
    return SimpleNamespace(lab=lab, pod=pod, run=lab("train", "recipe.yaml", "--confirm-experiment")["run"])


def owner(made):
    """Of the pod's one slot, which stands in for a GPU."""
    with made.lab.lab() as lab:
        link = lab.link(lab.fleet.pod(made.pod.name))
        (found,) = link.remote(claims.owners)(link.site, False).values()
    return found


def status_of(made, run):
    return made.lab.lab().ledger.runs.get(run).status


@contextlib.contextmanager
def serving(made, *words):
    """Yields the command's process, and its first line."""
    printed = made.lab.root / f"printed-{uuid.uuid4().hex}"
    with printed.open("w") as file:
        process = made.lab.spawn("serve", made.run, "--json", *words, stdout=file.fileno())
    try:
        until(lambda: "\n" in printed.read_text() or process.poll() is not None)
        first = printed.read_text().partition("\n")[0]
        assert first.endswith("}"), printed.read_text() + finish(process).err
        printed.unlink()
        yield process, json.loads(first)
    finally:
        if process.poll() is None:
            os.kill(process.pid, signal.SIGCONT)
            os.kill(process.pid, signal.SIGTERM)
            finish(process)
