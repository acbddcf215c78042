"""TRL's chat templates over a byte tokenizer, and a conversation of each kind."""

import re

from podgate.trainer.encoding import chat
from support import tiny_model

SHIPPED = {name: text for name, text in chat.shipped().items() if not name.endswith("_training")}
# What the models' own tokenizers have as special tokens.
SPECIAL = re.compile(
    r"<[|\uff5c][\w\u2581:\"]+[|\uff5c]>|<\|\w+>|<\w+\|>|<\w+_of_(?:turn|utterance)>|</?assistant>"
    r"|\[/?(?:INST|TOOL_CALLS|ARGS|THINK|TOOL_RESULTS)\]"
)
PROPERTIES = {
    "city": {"type": "string", "description": "A city"},
    "days": {"type": "integer", "description": "How many"},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": "forecast", "description": "The weather", "parameters": SCHEMA}}
]


def say(role, content="", **more):
    return {"role": role, "content": content, **more}


def calls(*cities, **more):
    made = [
        {"type": "function", "function": {"name": "forecast", "arguments": {"city": c, "days": 31}}}
        for c in cities
    ]
    return say("assistant", tool_calls=made, **more)


ASKED, SAID = say("user", "Qfirst?"), say("assistant", "Afirst.")
MORE = [say("user", "Qsecond?"), say("assistant", "Asecond.")]
# Each text is found by its first letter: A is trained, and Q is only read.
CASES = {
    "chat": [ASKED, SAID],
    "system": [say("system", "Qsystem."), ASKED, SAID],
    "turns": [ASKED, SAID, *MORE],
    "reasoning": [ASKED, {**SAID, "reasoning_content": "Athought."}],
    "tagged reasoning": [ASKED, say("assistant", "<think>\nAthought.\n</think>\n\nAfirst.")],
    "earlier reasoning": [ASKED, {**SAID, "reasoning_content": "Athought."}, *MORE],
    "call": [ASKED, calls("Aoslo")],
    "parallel calls": [ASKED, calls("Aoslo", "Alima")],
    "result": [ASKED, calls("Aoslo"), say("tool", "Qsnow", name="forecast"), SAID],
}


def save_tokenizer(template, folder):
    from transformers import LlamaConfig

    tokenizer = tiny_model.tokenizer(template)
    tokenizer.add_special_tokens(
        {"eos_token": "</s>", "extra_special_tokens": sorted({*SPECIAL.findall(template)})}
    )
    tokenizer.save_pretrained(folder)
    LlamaConfig(eos_token_id=tokenizer.eos_token_id).save_pretrained(folder)
    return folder


def tokenizer_for(template, folder, **asked):
    """As a run would have it, for a model that comes with this template."""
    return chat.load_tokenizer("model", save_tokenizer(template, folder), chat.OWN | asked)[0]
