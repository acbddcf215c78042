"""Run an existing server on a model, after noting what the model says as the trainer loads it.

The server is given a folder of links to the weights, with the trained template. An adapter is attached and not
merged, since half precision would round much of it away.
"""

import contextlib
import gc
import os
import re
import socket
import subprocess
from pathlib import Path
from typing import Any

import torch

from podgate.agent import talking
from podgate.agent.files import read_json, write_json
from podgate.agent.messages import Subject
from podgate.trainer import devices
from podgate.trainer.encoding import chat
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.encoding.template import ASKED, Unencodable, dated
from podgate.trainer.models.base_model import language_model, selects_logits
from podgate.trainer.problems import Problem
from podgate.trainer.progress import Progress
from podgate.trainer.scoring.generation import greedy
from podgate.trainer.scoring.measuring import load
from podgate.trainer.scoring.replies import Reader

TRIED_TOKENS = 24
# Where the two likeliest tokens are this close, another kernel may rightly choose the other.
NEAR_TIE = {"float32": 0.01, "bfloat16": 1.0}
ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors", "adapter_model.bin")
VLLM_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)


def serve(
    request: talking.Request, serving: talking.Serving, private: Path, ready: Path, progress: Progress
) -> None:
    subject, device, path = request["model"], request["device"], str(private / "socket")
    dtype, folder = devices.usual_dtype(device), private / "models" / serving["name"]
    model, tokenizer = load(subject, dtype, device, progress)
    stops = chat.stop_tokens(tokenizer, model.generation_config.eos_token_id)
    expected = [_expected(model, tokenizer, trial, stops, dtype) for trial in serving["trials"]]
    tokenizer.response_template = Reader(tokenizer).schema
    _lay_out(folder, Path(language_model(model).name_or_path), tokenizer, stops)
    del model
    gc.collect()
    torch.cuda.empty_cache()

    parser = _vllm_parser(tokenizer, any(trial["tools"] for trial in serving["trials"]))
    reads_calls = bool(parser if serving["vllm"] else tokenizer.response_template)
    write_json(str(ready), talking.Ready(socket=path, expected=expected, reads_calls=reads_calls))
    progress.enter(status="starting_the_server")
    if serving["vllm"]:
        _run_vllm(serving["vllm"], _vllm_arguments(folder, subject["adapter"], dtype, parser, path))
    else:
        _run_transformers(folder, subject, device, dtype, path)


def _expected(
    model: Any, tokenizer: Any, trial: talking.Asked, stops: list[int], dtype: str
) -> talking.Expected:
    prompt = Encoder(tokenizer).prompt(dict(trial)).input_ids
    text = tokenizer.decode(prompt)
    if tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id:  # A server adds it to a plain text.
        text = text.removeprefix(tokenizer.bos_token)
    start = tokenizer(text)["input_ids"]
    (ids,) = greedy(model, [start], [TRIED_TOKENS], stops)

    def logits() -> Any:
        only = {"logits_to_keep": len(ids)} if selects_logits(model) else {}
        with torch.no_grad():
            tokens = torch.tensor([start + ids[:-1]], device=model.device)
            return model(input_ids=tokens, **only).logits[0, -len(ids) :].float()

    first, second = logits().topk(2).values.T
    sure = ids[: next((at for at, gap in enumerate(first - second) if gap < NEAR_TIE[dtype]), None)]
    is_telling = bool(sure)
    if language_model(model) is not model:
        with model.disable_adapter():
            is_telling = logits().argmax(-1).tolist()[: len(sure)] != sure
    answer = tokenizer.decode([token for token in sure if token not in stops], skip_special_tokens=True)
    return talking.Expected(
        prompt_tokens=len(prompt), text=text, tokens=len(sure), answer=answer, is_telling=is_telling
    )


def _lay_out(folder: Path, weights: Path, tokenizer: Any, stops: list[int]) -> None:
    """The links come last, so that nothing is written through one."""
    own = tokenizer.chat_template
    tokenizer.chat_template = dated(own) if isinstance(own, str) else {n: dated(t) for n, t in own.items()}
    tokenizer.save_pretrained(folder)
    # Without do_sample, `transformers serve` would pass over a request's temperature.
    write_json(str(folder / "generation_config.json"), {"eos_token_id": stops, "do_sample": True})
    for file in weights.iterdir():
        is_replaced = "chat_template" in file.name or file.name in ADAPTER_FILES
        if not (is_replaced or (folder / file.name).exists()):
            (folder / file.name).symlink_to(file.absolute())


def _run_transformers(folder: Path, subject: Subject, device: str, dtype: str, path: str) -> None:
    from transformers.cli.serve import Serve

    class OnUnixSocket(Serve):
        """It has no key, and a port would be open to everyone on the pod."""

        def run(self, *_: Any, **__: Any) -> None:
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(path)
                super().run(listener)

    for file in (Path(subject["adapter"], name) for name in ADAPTER_FILES if subject["adapter"]):
        if file.exists():
            (folder / file.name).symlink_to(file)
    os.chdir(folder.parent)  # It calls a model by the path that it is given.
    OnUnixSocket(
        folder.name, device=device, dtype=dtype, quantization="bnb-4bit" if subject["quantized"] else None
    )


def _vllm_parser(tokenizer: Any, has_tools: bool) -> str | None:
    """`hf` reads whatever the trainer can, and only recent versions have it. So it is named only where needed."""
    call = {"role": "assistant", "content": "", "tool_calls": [{"name": "f", "arguments": {"a": 1}}]}
    with contextlib.suppress(Unencodable):
        written = tokenizer.decode(Encoder(tokenizer).question({"messages": [ASKED, call]}).answer)
        if re.search(r'<tool_call>\s*\{"name"', written):
            return "hermes"
    return "hf" if has_tools and tokenizer.response_template else None


def _vllm_arguments(
    folder: Path, adapter: str | None, dtype: str, parser: str | None, path: str
) -> list[str]:
    arguments = ["serve", str(folder), "--uds", path, "--dtype", dtype]
    if parser:
        arguments += ["--enable-auto-tool-choice", "--tool-call-parser", parser]
    if not adapter:
        return [*arguments, "--served-model-name", folder.name]
    config = read_json(f"{adapter}/adapter_config.json")
    rank = max([config["r"], *(config.get("rank_pattern") or {}).values()])
    return [
        *arguments,
        *("--served-model-name", f"base-of-{folder.name}"),
        *("--enable-lora", "--lora-modules", f"{folder.name}={adapter}"),
        *("--max-lora-rank", str(next((most for most in VLLM_RANKS if most >= rank), rank))),
    ]


def _run_vllm(program: str, arguments: list[str]) -> None:
    programs = Path(program).parent
    env = {
        **os.environ,
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "VIRTUAL_ENV": str(programs.parent),
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
    }
    if env.get("CUDA_VISIBLE_DEVICES", "").startswith("GPU-"):  # Many of its versions take only numbers.
        env["CUDA_VISIBLE_DEVICES"] = _index_of(env["CUDA_VISIBLE_DEVICES"])
    env.pop("VLLM_API_KEY", None)  # The key is checked on the controller.
    status = subprocess.Popen([program, *arguments], env=env).wait()
    raise Problem(
        "serve.failed", f"vLLM exited with status {status}.", "`--server transformers` does without it."
    )


def _index_of(uuid: str) -> str:
    """In the order of the bus, which a job's CUDA_DEVICE_ORDER names."""
    query = ["nvidia-smi", "--query-gpu=uuid,index", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True, check=True).stdout
    return dict(line.split(", ") for line in listed.splitlines())[uuid]
