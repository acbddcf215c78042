"""One GGUF file, by llama.cpp's own converter and quantizer, and proven in llama-server."""

import contextlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from podgate.agent import llama
from podgate.agent.files import read_json, write_json
from podgate.trainer import output
from podgate.trainer.encoding import Message, Prompt
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.encoding.template import ASKED, Unencodable
from podgate.trainer.exports import Export, Heard, NoRuntime, Refused, Runtime, programs
from podgate.trainer.problems import Problem

CONVERTER_WRITES = ("f16", "bf16", "f32", "Q8_0")
LACKS = {
    r"Model (\S+) is not supported": "the architecture {}",
    r"pre-tokenizer was not recognized|tokenizer\.model": "this model's tokenizer",
    r"Can not map tensor '(.+?)'": "this model's tensor {}",
}
GENERATION = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")
DEFAULT = re.compile(r"\{% set (\w+) = \1 \| default\((.*)\) %\}")


def check(job: Export) -> None:
    if job.quant not in CONVERTER_WRITES and not job.tools["quantizer"]:
        message = f"{job.quant} needs llama-quantize. {job.tools['why_missing']}"
        raise Problem("export.no_tools", message, f"These need none: {', '.join(CONVERTER_WRITES)}.")


def file_name(job: Export) -> str:
    return re.sub(r"[^\w.-]+", "-", f"{job.request['name']}-{job.quant}", flags=re.A) + ".gguf"


def adds_start(job: Export) -> bool:
    """Whether the runtime is to put the start token in front, as the tokenizer does and the template does too."""
    start = [job.tokenizer.bos_token_id]
    try:
        trained = Encoder(job.tokenizer).prompt({"messages": [ASKED]}).input_ids
    except Unencodable:
        return False
    return bool(trained[:1] == start == job.tokenizer("a")["input_ids"][:1])


def write(job: Export, merged: Path) -> Iterator[Path]:
    made, quantizer = output.fresh(job.work / "gguf") / file_name(job), job.tools["quantizer"]
    _prepare(job, merged)
    job.progress.enter(status="converting")
    if job.is_quantized and quantizer:
        whole = job.work / "unquantized"
        _convert(job, merged, whole, "f16")
        job.progress.enter(status="quantizing")
        if said := programs.run(job, [quantizer, str(whole), str(made), str(job.quant), str(threads())]):
            raise programs.crashed("llama-quantize", said)
        whole.unlink()
    else:
        _convert(job, merged, made, str(job.quant).lower())
    yield made.parent


@contextlib.contextmanager
def serve(job: Export, folder: Path) -> Iterator[Runtime]:
    if not (program := job.tools["server"]):
        raise NoRuntime(f"There is no llama-server to prove it in. {job.tools['why_missing']}")
    host, port = address = programs.free_address()
    argv = [program, "--model", str(folder / file_name(job)), "--host", host, "--port", str(port)]
    argv += [
        "--ctx-size",
        str(job.context),
        "--threads",
        str(threads()),
        "--parallel",
        "1",
        "--cache-ram",
        "0",
    ]
    # Only when it is verbose does its chat API also give the answer as it was before calls were read from it.
    argv += ["--offline", "--no-webui", "--verbose"]
    with programs.served(job, argv, {}, address, "/health") as server:
        yield LlamaServer(job, server)


def threads() -> int:
    """The programs would count the host's cores, of which a pod has only some."""
    return torch.get_num_threads()


class LlamaServer:
    def __init__(self, job: Export, server: programs.Server) -> None:
        self._job, self._server = job, server
        self.name = f"llama-server b{job.tools['versions'][llama.LLAMA]}"

    def tokens(self, prompt: Prompt) -> list[int]:
        text = self._server.post("/apply-template", _chat(prompt))["prompt"]
        return list(self._server.post("/tokenize", {"content": text, "add_special": True})["tokens"])

    def answer(self, prompt: Prompt, limit: int) -> Heard:
        asked = {**_chat(prompt), "temperature": 0, "max_tokens": limit, "return_tokens": True}
        reply = self._server.post("/v1/chat/completions", asked)
        if (read := reply["usage"]["prompt_tokens"]) != len(self.tokens(prompt)):
            raise Refused(f"its chat API read {read} tokens, which is not what its template gives")
        ids, ending = reply["__verbose"]["tokens"], reply["__verbose"]["stop_type"]
        # Any other token that llama.cpp takes for an end stays in the text, and so shows as a difference.
        text = self._job.text_of(prompt, ids[:-1] if ending == "eos" and ids[-1] in self._job.stops else ids)
        calls = reply["choices"][0]["message"].get("tool_calls") or []
        return Heard(text, ending != "limit", [call["function"]["name"] for call in calls])


def _chat(prompt: Prompt) -> dict[str, Any]:
    """In OpenAI's form, where arguments are a string."""

    def sent(message: Message) -> Message:
        calls = [
            {**call, "function": {**call["function"], "arguments": json.dumps(call["function"]["arguments"])}}
            for call in message.get("tool_calls", [])
        ]
        return {**message, "tool_calls": calls} if calls else message

    tools = {"tools": prompt.row["tools"]} if prompt.row.get("tools") else {}
    return {"messages": list(map(sent, prompt.messages)), **tools}


def _prepare(job: Export, merged: Path) -> None:
    """The converter reads the tokenizer's files itself, and as an older transformers wrote them."""
    for name in ("tokenizer.model", "added_tokens.json"):
        if (job.source / name).exists():
            shutil.copyfile(job.source / name, merged / name)
    path, tokenizer = str(merged / "tokenizer_config.json"), job.tokenizer
    added = {str(number): token.__getstate__() for number, token in tokenizer.added_tokens_decoder.items()}
    # A GGUF has one end token, and generation_config is not read. The others stop it only if llama.cpp knows their names.
    end = tokenizer.convert_ids_to_tokens(job.stops[0])
    own = {
        "added_tokens_decoder": added,
        "eos_token": end,
        "add_bos_token": adds_start(job),
        "add_eos_token": False,
    }
    write_json(path, {**(read_json(path) or {}), **own})
    for file in merged.rglob("*.jinja"):
        text = GENERATION.sub(
            lambda tag: tag[1] + ("endif" if tag[2] else "if true") + tag[3], file.read_text("utf-8")
        )
        text = DEFAULT.sub(
            r"{% set \1 = \2 %}", text
        )  # llama-server gives enable_thinking a value of its own.
        if end != tokenizer.eos_token and "eos_token" in text:
            text = f"{{% set eos_token = {json.dumps(tokenizer.eos_token, ensure_ascii=False)} %}}\n{text}"
        file.write_text(text, "utf-8")


def _convert(job: Export, merged: Path, made: Path, kind: str) -> None:
    converter = job.tools["converter"]
    argv = [sys.executable, converter, str(merged), "--outfile", str(made), "--outtype", kind]
    found = filter(None, [llama.libraries(converter), os.environ.get("PYTHONPATH")])
    env = {"PYTHONPATH": os.pathsep.join(found), "HF_HUB_OFFLINE": "1"}
    if said := programs.run(job, [*argv, "--model-name", job.request["name"]], env):
        for sign, what in LACKS.items():
            if match := re.search(sign, said):
                message = f"llama.cpp's converter does not know {what.format(*match.groups())}."
                raise Problem("export.unsupported", message, "Export it with `--as merged`.")
        raise programs.crashed("llama.cpp's converter", said)
    output.remove(merged)
