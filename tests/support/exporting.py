"""A tiny model that llama.cpp converts, rows that it can learn, and one build of the tools for all tests."""

import functools
import os
import sys
from pathlib import Path

from podgate.agent import llama

SMOL, SMOL_REVISION = "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"
# Its turns end with a token that is neither the tokenizer's end nor one that llama.cpp knows by name.
END = "<|done|>"
TEMPLATE = (
    "{% if tools %}{{ '<|im_start|>tools\\n' + tools | tojson + '<|done|>\\n' }}{% endif %}"
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content }}"
    "{% for call in message.tool_calls or [] %}"
    '{{ \'<tool_call>{"name": "\' + call.function.name + \'", "arguments": \' }}'
    "{{ call.function.arguments | tojson + '}</tool_call>' }}"
    "{% endfor %}"
    "{{ '<|done|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
# Its properties are not in alphabetical order, which Ollama would give them.
PARAMETERS = {"type": "object", "properties": {"to": {"type": "string"}, "by": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "go", "description": "Go", "parameters": PARAMETERS}}]
CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"name": "go", "arguments": {"to": "a", "by": "b"}}],
}
RESULT = [{"role": "tool", "content": "ok"}, {"role": "assistant", "content": "There."}]
CHATS = [
    {"messages": [{"role": "user", "content": f"{word} {n}"}, {"role": "assistant", "content": answer}]}
    for n in range(8)
    for word, answer in [("hello", "Hi there."), ("bye", "See you.")]
]
ROWS = [
    *CHATS,
    {"tools": TOOLS, "messages": [{"role": "user", "content": "go"}, CALL]},
    {"tools": TOOLS, "messages": [{"role": "user", "content": "go"}, CALL, *RESULT]},
]


@functools.cache
def tools(to="ollama"):
    """Built at the first use, in the user's cache, where a local pod finds them too."""
    policy = {"require_env": []}
    site = {"workspace": llama.home(), "project": None, "venv": sys.prefix, "extras": [], "policy": policy}
    assert (why_missing := llama.build(site, to)) == "", why_missing
    return llama.look(to, "")


def share_with(pod):
    """A practice pod has a home of its own. This gives it the same build."""
    tools()
    place = Path(pod.home, ".cache", "podgate", "llama")
    place.mkdir(parents=True, exist_ok=True)
    for link in Path(llama.home()).iterdir():
        if link.is_symlink():
            os.symlink(link.resolve(), place / link.name)


def tokenizer(template=TEMPLATE):
    """SentencePiece's kind, with a token for each character. The converter takes no byte-level BPE that it does not know."""
    from tokenizers import Tokenizer, decoders, models, normalizers
    from transformers import PreTrainedTokenizerFast

    special = ["<unk>", "<s>", "</s>", "<|im_start|>", END]
    tokens = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), "\u2581", *map(chr, range(33, 127))]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    backend = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>", byte_fallback=True))
    backend.normalizer = normalizers.Replace(" ", "\u2581")
    backend.decoder = decoders.Sequence(
        [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    backend.add_special_tokens(special)
    names = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        chat_template=template,
        add_prefix_space=False,
        extra_special_tokens=special[3:],
        **names,
    )


def build(folder, template=TEMPLATE, dtype="float32"):
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    vocabulary = tokenizer(template)
    config = LlamaConfig(
        vocab_size=len(vocabulary),
        hidden_size=64,  # Quantized blocks hold 32 weights.
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=2048,
        initializer_range=0.2,
        bos_token_id=vocabulary.bos_token_id,
        eos_token_id=vocabulary.eos_token_id,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        LlamaForCausalLM(config).to(getattr(torch, dtype)).save_pretrained(folder)
    vocabulary.save_pretrained(folder)
    return folder
