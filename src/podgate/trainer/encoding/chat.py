"""The chat template of a run: chosen before the gate, frozen in the manifest, and saved with the result."""

import contextlib
import difflib
import hashlib
import importlib.resources
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trl.chat_template_utils import get_training_chat_template

from podgate.agent.files import read_json, write_json
from podgate.agent.messages import Chat, Recipe
from podgate.trainer.encoding.encoder import Encoder
from podgate.trainer.encoding.template import ASKED, DATE, MARK, Template, Unencodable
from podgate.trainer.methods import form_of
from podgate.trainer.models import base_model
from podgate.trainer.problems import Problem

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
# The recipe's settings go in front of the template, so that whatever serves the result has them too.
SETTINGS_END = "{# The settings above are those of the training. #}\n"
FOLDING = (
    "{% if messages[0].role == 'system' and messages[1:] and messages[1].role == 'user' %}"
    "{% set messages = [{'role': 'user', 'content': messages[0].content + '\\n\\n' + messages[1].content}]"
    " + messages[2:] %}{% endif %}\n"
)
OTHER_NAMES = {"gemma2": "gemma", "gpt_oss": "gptoss", "qwen3_5": "qwen3_5_think"}


OWN = Chat(
    name=None, text=None, variables={}, fold_system=False, sha256=None, date=None, changes=[], closing=None
)


def load_tokenizer(
    name: str, folder: Path, chat: Chat | None, recipe: Recipe | None = None
) -> tuple[Any, Chat]:
    """With the template that `chat` names, and that template as it is to be frozen."""
    tokenizer, chat = base_model.load_tokenizer(name, folder), chat or OWN
    if chat["sha256"]:
        tokenizer.chat_template = _with_settings(chat["text"], chat)
        return tokenizer, chat
    form = form_of(recipe) if recipe else None
    if form is Encoder.document and not (chat["text"] or chat["name"] or tokenizer.chat_template):
        return tokenizer, chat
    changes = list(_choose(name, tokenizer, chat))
    text = tokenizer.chat_template
    tokenizer.chat_template, closing = _with_settings(text, chat), None
    own = own_stops(folder) or [tokenizer.eos_token_id]
    # peft generates with the base's settings, so an adapter has to end on a token that stops the base.
    is_adapter = recipe and recipe["adapter"] and not recipe["merge"]
    ends_answers = form not in (Encoder.document, Encoder.ranked)
    if (
        is_adapter
        and ends_answers
        and own[0] is not None
        and set(Encoder(tokenizer).end_tokens()[:1]) - set(own)
    ):
        closing = own[0]
        changes.append(f"rows end with {tokenizer.decode([closing])}, on which the base model stops")
    sha256 = hashlib.sha256(json.dumps(text).encode()).hexdigest()
    return tokenizer, {
        **chat,
        "text": text,
        "sha256": sha256,
        "date": str(DATE),
        "changes": changes,
        "closing": closing,
    }


def unused_kwargs(chat: Chat) -> list[str]:
    return [key for key in chat["variables"] if not re.search(rf"\b{key}\b", str(chat["text"]))]


def stop_tokens(tokenizer: Any, own: Any) -> list[int]:
    """The template may end a turn with a token that neither the model, in `own`, nor the tokenizer calls its end."""
    stops = [
        *Encoder(tokenizer).end_tokens(),
        *(own if isinstance(own, list) else [own]),
        tokenizer.eos_token_id,
    ]
    return [token for token in dict.fromkeys(stops) if token is not None]


def save(tokenizer: Any, folder: Path, base_folder: Path) -> None:
    """Into a folder that has its weights. Plain `generate` then stops where the template ends a turn."""
    path, own = str(folder / "generation_config.json"), own_stops(base_folder)
    settings = read_json(path) or read_json(str(base_folder / "generation_config.json")) or {}
    settings.pop("_from_model_config", None)  # With it, transformers would go by config.json again.
    stops = stop_tokens(tokenizer, own)
    write_json(path, {**settings, "eos_token_id": stops})
    tokenizer.save_pretrained(folder)


def shipped() -> dict[str, str]:
    """TRL's templates, by name."""
    files = importlib.resources.files("trl").joinpath("chat_templates").iterdir()
    named = {file.name.removesuffix(".jinja"): file for file in files if file.name.endswith(".jinja")}
    return {name: named[name].read_text(encoding="utf-8") for name in sorted(named)}


def _choose(model: str, tokenizer: Any, chat: Chat) -> Iterator[str]:
    """Give the tokenizer its template, and say how that differs from the one that was named."""
    tokenizer.chat_template = chat["text"] or (
        _named(chat["name"]) if chat["name"] else tokenizer.chat_template
    )
    if not tokenizer.chat_template:
        fix = "Set `chat_template: chatml` in the recipe, or use the model's instruct version."
        raise Problem("model.no_template", f"{model} has no chat template.", fix)
    if not isinstance(tokenizer.chat_template, str):
        return
    with contextlib.suppress(ValueError):  # TRL has no variant of it.
        if variant := get_training_chat_template(tokenizer, require_prefix_preservation=False):
            tokenizer.chat_template = variant
            yield "in TRL's training variant"
    if not chat["name"]:
        return
    try:
        template = Template(tokenizer)
        before, _, after = template.render([ASKED, {"role": "assistant", "content": MARK}], None).partition(
            MARK
        )
    except Unencodable as reason:
        raise Problem("config.invalid", f"{chat['name']} cannot be used: {reason}.", "Correct it.") from None
    # Another family's end token is only text to this model. A new token would need new embeddings.
    if (
        (closer := re.match(r"\s*(<[^<>\s]+>)", after))
        and tokenizer.eos_token
        and not template.end_token.match(after)
    ):
        tokenizer.chat_template = tokenizer.chat_template.replace(closer[1], tokenizer.eos_token)
        yield f"turns end with {tokenizer.eos_token}, since the model has no token {closer[1]}"
    wants_start = tokenizer.bos_token and tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id
    if not chat["text"] and wants_start and not before.startswith(tokenizer.bos_token):
        tokenizer.chat_template = "{{ bos_token }}" + tokenizer.chat_template
        yield f"starts with {tokenizer.bos_token}, as the model expects"


def _named(name: str) -> str:
    known, key = {"chatml": CHATML, **shipped()}, re.sub(r"[-. ]", "_", name.lower())
    if (key := OTHER_NAMES.get(key, key)) not in known:
        close = difflib.get_close_matches(key, [name for name in known if not name.endswith("_training")], 3)
        fix = (
            f"Did you mean {' or '.join(close)}? " * bool(close)
            + "Name chatml, one of TRL's, or a .jinja file."
        )
        raise Problem("config.invalid", f"There is no chat template called {name}.", fix)
    return known[key]


def _with_settings(text: Any, chat: Chat) -> Any:
    if isinstance(text, dict):
        return {name: _with_settings(one, chat) for name, one in text.items()}
    defaults = (
        f"{{% set {key} = {key} | default({value!r}) %}}\n" for key, value in chat["variables"].items()
    )
    settings = "".join(defaults) + FOLDING * chat["fold_system"]
    return settings + SETTINGS_END + text if settings else text


def own_stops(folder: Path) -> list[int]:
    for name in ("generation_config.json", "config.json"):
        if (stops := (read_json(str(folder / name)) or {}).get("eos_token_id")) is not None:
            return stops if isinstance(stops, list) else [stops]
    return []
