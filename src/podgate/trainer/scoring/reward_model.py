"""A reward model: a sequence classifier with one label, which reads the chat in its own tokens."""

import math
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig

from podgate.agent.messages import Manifest, Pin
from podgate.trainer import devices
from podgate.trainer.encoding import Prompt, in_parts
from podgate.trainer.encoding.template import Template, Unencodable
from podgate.trainer.models import model_files
from podgate.trainer.models.base_model import load_weights, padded, tokenizer_in
from podgate.trainer.problems import Problem, one_line
from podgate.trainer.scoring import Samples

NAME_ONE = "Set reward.model to a sequence-classification model with one label, as TRL's RewardTrainer saves."


def pin(name: str) -> Pin:
    """Checks all that can be checked without the weights."""
    try:
        pinned, folder = model_files.pin(name, None)
    except Problem as problem:
        raise Problem(
            problem.code, problem.message, problem.fix.replace("base_model", "reward.model")
        ) from None
    _checked_tokenizer(name, folder)
    return pinned


class ModelReward:
    def __init__(
        self,
        manifest: Manifest,
        policy_tokenizer: Any,
        batch_size: int,
        own: Path | None = None,
        is_rehearsal: bool = False,
    ) -> None:
        """`own` holds a model that podgate trained, or in a rehearsal, the base of one that it will train."""
        pinned, dtype, device = manifest["reward_model"], manifest["dtype"], devices.own(manifest["device"])
        assert pinned
        self._name, folder = pinned["name"], own or model_files.fetch(pinned)
        self._policy_tokenizer, self._is_own = policy_tokenizer, bool(own)
        if is_rehearsal and not (pinned["revision"] or pinned["digest"]):
            self._tokenizer, self._model = policy_tokenizer, load_weights(folder, dtype, device, scores=True)
            self._model.config.get_text_config().pad_token_id = policy_tokenizer.eos_token_id
        else:
            self._tokenizer = _checked_tokenizer(self._name, folder)
            self._model = _trained(self._name, folder, dtype, device)
        self._template = Template(self._tokenizer)
        config = self._model.config.get_text_config()
        self._limit = getattr(config, "max_position_embeddings", None) or math.inf
        # It finds a row's last token by its own padding token. Without one, it can take only single rows.
        self._pad: Any = getattr(config, "pad_token_id", None)
        self._batch_size = 1 if self._pad is None else batch_size

    def __call__(self, samples: Samples) -> list[float | None]:
        rows = map(self._encoded, samples.prompts, samples.completion_ids)
        scores = [score for part in in_parts(rows, self._batch_size) for score in self._scores(part)]
        if not all(map(math.isfinite, scores)):
            message = f"The reward model {self._name} gave a score that is not finite."
            raise Problem(
                "reward.invalid", message, "Check its weights, or set dtype to bfloat16 or float32."
            )
        return list(scores)

    def _encoded(self, prompt: Prompt, ids: list[int]) -> dict[str, list[int]]:
        answer, line = self._policy_tokenizer.decode(ids, skip_special_tokens=True), prompt.row["line"]
        if self._tokenizer.chat_template:
            chat = [*prompt.messages, {"role": "assistant", "content": answer}]
            template, tools = self._template, prompt.row.get("tools") or None
            try:  # One of podgate's reads the chat in the form that it was trained on.
                text = template.fitted(chat, tools)[1] if self._is_own else template.render(chat, tools)
            except Unencodable as reason:
                raise _unfit(self._name, f"cannot read the row at line {line}: {reason}") from reason
            tokens = self._tokenizer(text, add_special_tokens=False)
        else:
            tokens = self._tokenizer("\n\n".join(message["content"] for message in prompt.messages), answer)
        if (length := len(tokens["input_ids"])) > self._limit:
            raise Problem(
                "reward.too_long",
                f"The row at line {line} and its answer are {length} tokens, and {self._name} reads {self._limit}.",
                "Lower train.max_new_tokens, shorten the prompts, or choose another reward model.",
            )
        return dict(tokens)

    def _scores(self, rows: list[dict[str, list[int]]]) -> list[float]:
        inputs = {
            key: padded(
                [row[key] for row in rows], self._pad if key == "input_ids" else 0, self._model.device
            )
            for key in rows[0]
        }
        with torch.no_grad():
            scores: list[float] = self._model(**inputs).logits[:, 0].float().tolist()
        return scores


def _trained(name: str, folder: Path, dtype: str, device: str) -> Any:
    model, loading = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, dtype=dtype, device_map=device, trust_remote_code=False, output_loading_info=True
    )
    if missing := sorted(loading["missing_keys"]):
        raise _unfit(name, f"has no weights for {missing[0]}, so its scores would be random")
    return model


def _checked_tokenizer(name: str, folder: Path) -> Any:
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        tokenizer = tokenizer_in(folder, config)
    except Exception as error:
        raise _unfit(name, f"cannot be read by transformers ({one_line(error)})") from error
    kinds = config.architectures or []
    if kinds and not any(kind.endswith("ForSequenceClassification") for kind in kinds):
        raise _unfit(name, f"is a {kinds[0]}, which has no trained score head")
    if config.num_labels != 1:
        raise _unfit(name, f"has {config.num_labels} labels")
    return tokenizer


def _unfit(name: str, reason: str) -> Problem:
    return Problem("reward.model", f"The reward model {name} {reason}.", NAME_ONE)
