"""A model's tokenizer.json decides its tokens, whichever class its configuration names."""

import json

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer, LlamaConfig

from podgate.trainer.models.base_model import load_tokenizer


def test_a_split_at_digits_is_kept_also_when_it_is_saved_again(tmp_path):
    newline = "\u010a"
    tokens = ["<|endoftext|>", *sorted(pre_tokenizers.ByteLevel.alphabet()), newline * 2]
    own = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, [(newline, newline)]))
    steps = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    own.pre_tokenizer = pre_tokenizers.Sequence(steps)
    own.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "GPT2Tokenizer"}))
    LlamaConfig().save_pretrained(tmp_path)
    text, tokenizer = "Add:\n\n5, 10", load_tokenizer("digits", tmp_path)

    assert tokenizer.encode(text) == own.encode(text).ids
    tokenizer.save_pretrained(tmp_path)
    assert AutoTokenizer.from_pretrained(tmp_path).encode(text) == own.encode(text).ids
