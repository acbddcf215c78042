"""What the trainer relies on in the private parts of TRL and transformers.

After an upgrade, read the function that a failure names, mend `upstream.py` if need be, and then this table.
"""

import ast
import hashlib
import importlib
import inspect
import pkgutil
import re
from collections import defaultdict
from pathlib import Path

import pytest
from transformers import PreTrainedConfig, PreTrainedModel, Trainer
from trl import DPOTrainer, GRPOTrainer, KTOTrainer, RewardTrainer, SFTTrainer

import podgate.trainer
from podgate.trainer import upstream

# Each is replaced whole, so whatever is added to its source would be passed over.
OVERRIDDEN = {
    "DPOTrainer._prepare_dataset": (DPOTrainer, "112a2164977f"),
    "GRPOTrainer._tokenize_prompts": (GRPOTrainer, "ce7d47f0334a"),
    "KTOTrainer._prepare_dataset": (KTOTrainer, "8822271c5095"),
    "RewardTrainer._prepare_dataset": (RewardTrainer, "07d05167a311"),
}
# With a line of the class's source that shows it to be what it is taken for.
READ = [
    (SFTTrainer, "_metrics", 'self._metrics = {"train": defaultdict(list), "eval": defaultdict(list)}'),
    (DPOTrainer, "_metrics", 'self._metrics = {"train": defaultdict(list), "eval": defaultdict(list)}'),
    (SFTTrainer, "_total_train_tokens", "self._total_train_tokens +="),
    (DPOTrainer, "_total_train_tokens", "self._total_train_tokens +="),
    (Trainer, "_prepare_inputs", "def _prepare_inputs(self, inputs"),
    (PreTrainedConfig, "_attn_implementation", "def _attn_implementation(self)"),
    (PreTrainedModel, "_can_set_attn_implementation", "def _can_set_attn_implementation(cls)"),
]
KNOWN = {name.partition(".")[2] for name in OVERRIDDEN} | {name for _, name, _ in READ}


@pytest.mark.parametrize("name", OVERRIDDEN)
def test_an_overridden_method_is_as_it_was_and_is_still_called(name):
    (owner, digest), method = OVERRIDDEN[name], name.partition(".")[2]
    assert hasattr(owner, method), f"{name} is gone"
    assert f"self.{method}(" in inspect.getsource(owner), f"{name} is no longer called"
    source = inspect.getsource(getattr(owner, method))
    assert hashlib.sha256(source.encode()).hexdigest()[:12] == digest, f"{name} has changed"


@pytest.mark.parametrize(("owner", "name", "line"), READ, ids=[f"{o.__name__}.{name}" for o, name, _ in READ])
def test_what_is_read_is_still_there(owner, name, line):
    is_there = line in inspect.getsource(owner)
    assert is_there, f"{owner.__name__}.{name} has changed or is gone"


def test_nothing_else_is_overridden_or_read_and_nothing_elsewhere():
    """Also fails if an upgrade brings a name that one of our trainers has for something of its own."""
    sources = "".join(
        map(inspect.getsource, (Trainer, SFTTrainer, DPOTrainer, GRPOTrainer, KTOTrainer, RewardTrainer))
    )
    theirs = KNOWN | set(re.findall(r"(?:self\.|def )(_[a-z]\w*)", sources))
    used = defaultdict(set)
    for found in pkgutil.walk_packages(podgate.trainer.__path__, "podgate.trainer."):
        tree = ast.parse(Path(importlib.import_module(found.name).__file__).read_text())
        has_trainers = found.name.startswith(("podgate.trainer.methods", upstream.__name__))
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and (has_trainers or ast.unparse(node.value) != "self"):
                used[found.name] |= {node.attr} & theirs
            elif isinstance(node, ast.FunctionDef) and has_trainers:
                used[found.name] |= {node.name} & theirs
    assert {name: names for name, names in used.items() if names} == {upstream.__name__: KNOWN}
