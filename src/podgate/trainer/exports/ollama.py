"""A GGUF file and its Modelfile, proven in an Ollama server of the job's own."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from podgate.agent import exports, llama
from podgate.trainer import output
from podgate.trainer.encoding import Prompt
from podgate.trainer.encoding.template import Template, normalised, reasoning_of
from podgate.trainer.exports import Export, Heard, NoRuntime, Refused, Runtime, cases, gguf, merged, programs
from podgate.trainer.exports.go_json import Known
from podgate.trainer.exports.go_template import GoTemplate
from podgate.trainer.problems import Problem

MODEL = "proven"
# transformers' defaults, for a model that samples. Ollama has others.
SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0}


def check(job: Export) -> None:
    gguf.check(job)
    template = _template(job)
    for name, row in cases.own_rows(job):
        messages = list(map(normalised, row.get("prompt") or row["messages"]))
        if lack := template.lacks(messages, bool(row.get("tools"))):
            message = f"The chat template's way of writing {lack}, as on {name}, cannot be put as an Ollama template."
            raise Problem(
                "export.template",
                message,
                "Export it with `--as gguf`: llama-server runs the template itself.",
            )
    if "" not in _systems(job) and not _rows_system(job):
        job.warn(
            "export.system",
            "Every row has a system prompt, but not one and the same that a Modelfile can hold.",
            "Send one with each request, or type `/set system` in `ollama run`.",
        )
    if template.known.tools:
        job.warn(
            "export.tool_order",
            "Ollama sorts a tool's properties, and drops keywords such as `default`. "
            f"The Modelfile writes {len(template.known.tools)} of the run's tools as they were trained.",
            "Any other tool reaches the model in Ollama's form. llama-server passes every tool on as it is.",
        )


def write(job: Export, whole: Path) -> Iterator[Path]:
    for folder in gguf.write(job, whole):
        (folder / exports.MODELFILE).write_text(modelfile(job), "utf-8")
        yield folder


def modelfile(job: Export) -> str:
    template, own = _template(job), merged.settings(job)
    sampling = (
        {key: own.get(key, usual) for key, usual in SAMPLING.items()}
        if own.get("do_sample")
        else {"temperature": 0}
    )
    lines = [f"FROM ./{gguf.file_name(job)}", f'TEMPLATE """{template.text()}"""']
    if system := _rows_system(job) or template.default_system():
        lines.append(f'SYSTEM """{system}"""')
    lines += [f'PARAMETER stop "{job.tokenizer.decode([token])}"' for token in job.stops]
    settings = {"num_ctx": job.context, "repeat_penalty": 1, **sampling}
    return "\n".join([*lines, *(f"PARAMETER {key} {value}" for key, value in settings.items()), ""])


@contextlib.contextmanager
def serve(job: Export, folder: Path) -> Iterator[Runtime]:
    if not (program := job.tools["ollama"]):
        raise NoRuntime(f"There is no Ollama to prove it in. {job.tools['why_missing']}")
    address, home = programs.free_address(), output.fresh(job.work / "ollama")
    env = {"HOME": str(home), "TMPDIR": str(home), "OLLAMA_MODELS": str(home / "models")}
    env |= {"OLLAMA_HOST": "{}:{}".format(*address), "OLLAMA_NO_CLOUD": "1", "OLLAMA_LOAD_TIMEOUT": "30m"}
    with programs.served(job, [program, "serve"], env, address, "/api/version") as server:
        if said := programs.run(
            job, [program, "create", MODEL, "--file", str(folder / exports.MODELFILE)], env
        ):
            raise programs.crashed("ollama create", said)
        yield Ollama(job, server)


class Ollama:
    def __init__(self, job: Export, server: programs.Server) -> None:
        self._job, self._server = job, server
        self._system = _rows_system(job)
        self.name = f"ollama {job.tools['versions'][llama.OLLAMA]}"
        self._post("generate", {})  # Loads the model.

    def tokens(self, prompt: Prompt) -> list[int]:
        """Ollama has no call that tokenizes. But `context` is the prompt and the answer, and an empty stop ends that."""
        # At a limit of 1, Ollama's own engine would end before it looks at the stops.
        reply = self._post("generate", self._as_text(prompt), num_predict=2, stop=[""])
        added = reply["prompt_eval_count"] - len(
            reply["context"]
        )  # The start token is counted, and not listed.
        if added and (added < 0 or self._job.tokenizer.bos_token_id is None):
            raise Refused(f"it read {reply['prompt_eval_count']} tokens, and listed {len(reply['context'])}")
        return [*[self._job.tokenizer.bos_token_id] * added, *reply["context"]]

    def answer(self, prompt: Prompt, limit: int) -> Heard:
        reply = self._post("chat", _chat(prompt, self._system), num_predict=limit)
        message = reply["message"]
        text, calls = (
            message["content"],
            [call["function"]["name"] for call in message.get("tool_calls") or []],
        )
        if prompt.row.get("tools") or message.get(
            "thinking"
        ):  # Its parsers have then taken some of the text.
            reply = self._post(
                "generate", {**self._as_text(prompt), "raw": True, "template": ""}, num_predict=limit
            )
            text = reply["response"]
        return Heard(text, reply["done_reason"] == "stop", calls)

    def _as_text(self, prompt: Prompt) -> dict[str, Any]:
        told = self._post("chat", {**_chat(prompt, self._system), "_debug_render_only": True})
        return {"prompt": told["_debug_info"]["rendered_template"], "template": "{{ .Prompt }}"}

    def _post(self, call: str, body: dict[str, Any], **options: Any) -> Any:
        """Nothing else is set, so that the Modelfile's own stops, penalty and context are what is proven."""
        options = {"temperature": 0, "num_thread": gguf.threads(), **options}
        usual = {"model": MODEL, "stream": False, "truncate": False, "shift": False, "options": options}
        return self._server.post(f"/api/{call}", {**usual, **body})


def _chat(prompt: Prompt, system: str) -> dict[str, Any]:
    """The rows' system prompt is left for the Modelfile to add, as it is by `ollama run`."""
    first = prompt.messages[0]
    is_added = bool(system) and (first["role"], first["content"]) == ("system", system)
    messages = [{**message, "thinking": reasoning_of(message)} for message in prompt.messages[is_added:]]
    return {"messages": messages, "tools": prompt.row.get("tools") or None}


def _systems(job: Export) -> set[str]:
    """Of the rows. One that has none adds the empty one."""
    firsts = ((row.get("prompt") or row["messages"])[0] for _, row in cases.own_rows(job))
    return {first["content"] if first["role"] == "system" else "" for first in firsts}


def _rows_system(job: Export) -> str:
    """The system prompt that every row has, if a Modelfile can hold it."""
    system, *others = _systems(job) or {""}
    is_plain = '"""' not in f'{system}""' and system.replace("\n", "").replace("\t", "").isprintable()
    return system if is_plain and not others else ""


def _template(job: Export) -> GoTemplate:
    known = Known()
    for _, row in cases.own_rows(job):
        known.add(row.get("tools") or [], map(normalised, row.get("prompt") or row["messages"]))
    return GoTemplate(Template(job.tokenizer), known, job.tokenizer.bos_token if gguf.adds_start(job) else "")
