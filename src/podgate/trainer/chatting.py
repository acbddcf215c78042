"""Answer the turns of a conversation, one connection each, with models that are loaded once."""

import contextlib
import dataclasses
import json
import math
import socket
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformers import GenerationConfig

from podgate.agent import talking
from podgate.agent.files import write_json
from podgate.agent.messages import Subject
from podgate.trainer import devices
from podgate.trainer.encoding import Message, Prompt, chat
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.encoding.template import CLOSE, Unencodable
from podgate.trainer.models.base_model import language_model
from podgate.trainer.problems import one_line
from podgate.trainer.progress import Progress
from podgate.trainer.scoring.generation import generate
from podgate.trainer.scoring.measuring import load
from podgate.trainer.scoring.replies import Reader

Send = Callable[[talking.Said], None]


@dataclasses.dataclass(frozen=True)
class Speaker:
    model: Any
    tokenizer: Any
    reader: Reader
    stops: list[int]
    setting: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext

    def answer(self, turn: talking.Turn, send: Send) -> talking.Said:
        try:
            prompt = Encoder(self.tokenizer).prompt({"messages": turn["messages"], "tools": turn["tools"]})
        except Unencodable as reason:
            return {"error": str(reason)}
        context = getattr(self.model.config.get_text_config(), "max_position_embeddings", None) or math.inf
        if (room := context - len(prompt.input_ids)) < 1:
            return {"error": f"it has {len(prompt.input_ids):,} tokens, and the model takes {context:,}"}
        limit, stream = int(min(turn["max_tokens"], room)), _Stream(self.tokenizer, self.stops, send)
        heat = turn["temperature"]
        options: dict[str, Any] = {"do_sample": True, "temperature": heat, "top_k": 0} if heat else {}
        with self.setting():
            (ids,) = generate(self.model, [prompt.input_ids], limit, self.stops, streamer=stream, **options)
        message = self._remembered(prompt, ids, stream.text)
        return {"answer": stream.text, "message": message, "is_cut": ids[-1] not in self.stops}

    def _remembered(self, prompt: Prompt, ids: list[int], text: str) -> Message:
        """Without its reasoning, which most templates keep only in the last turn."""
        read = self.reader.message(prompt, ids) or {"content": text.rpartition(CLOSE)[2].strip()}
        return {"role": "assistant", "content": read["content"], "tool_calls": read.get("tool_calls")}


def converse(request: talking.Request, private: Path, ready: Path, progress: Progress) -> None:
    trained = _speaker(request["model"], request, progress)
    base = request["base"] and _base(request["base"], trained, request, progress)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := str(private / "socket"))
        listener.listen()
        write_json(str(ready), talking.Ready(socket=path, expected=[], reads_calls=False))
        progress.enter(status="ready")
        while True:
            with contextlib.suppress(ConnectionError), listener.accept()[0] as link:
                _take_turn(link, trained, base)


def _take_turn(link: socket.socket, trained: Speaker, base: Speaker | None) -> None:
    def send(said: talking.Said) -> None:
        link.sendall(json.dumps(said).encode() + b"\n")

    with link.makefile("rb") as lines:
        if not (line := lines.readline()):  # Someone has only looked whether this listens.
            return
    turn: talking.Turn = json.loads(line)
    speaker = base if turn["of_base"] else trained
    assert speaker
    try:
        send(speaker.answer(turn, send))
    except RuntimeError as error:  # As when memory runs out. A shorter turn may still be answered.
        traceback.print_exc()
        send({"error": one_line(error)})


def _speaker(subject: Subject, request: talking.Request, progress: Progress) -> Speaker:
    model, tokenizer = load(subject, devices.usual_dtype(request["device"]), request["device"], progress)
    stops = chat.stop_tokens(tokenizer, model.generation_config.eos_token_id)
    language_model(model).generation_config = GenerationConfig()  # Its own may sample, or set a penalty.
    return Speaker(model, tokenizer, Reader(tokenizer), stops)


def _base(subject: Subject, trained: Speaker, request: talking.Request, progress: Progress) -> Speaker:
    """Under an adapter that changed none of the base's own weights, the base is in memory already."""
    own = request["model"]
    if not (own["model"] or own["quantized"]) and trained.model.active_peft_config.bias == "none":
        return dataclasses.replace(trained, setting=trained.model.disable_adapter)
    return _speaker(subject, request, progress)


class _Stream:
    """A streamer for `generate`. Special tokens are shown, since calls and reasoning are marked with them."""

    def __init__(self, tokenizer: Any, stops: list[int], send: Send) -> None:
        self._tokenizer, self._stops, self._send = tokenizer, stops, send
        self._ids: list[int] = []
        self._sent, self._has_prompt = "", False
        self.text = ""

    def put(self, tokens: Any) -> None:
        if self._has_prompt:
            self._ids += [token for token in tokens.tolist() if token not in self._stops]
            self.text = self._tokenizer.decode(self._ids, clean_up_tokenization_spaces=False)
            self._pass_on(self.text.rstrip("\ufffd"))  # A character may take several tokens.
        self._has_prompt = True

    def end(self) -> None:
        self._pass_on(self.text)

    def _pass_on(self, text: str) -> None:
        if more := text[len(self._sent) :]:
            self._send({"more": more})
            self._sent = text
