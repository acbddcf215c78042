import pytest

from podgate.errors import UsageError
from podgate.recipes.pipeline import load_pipeline

BASE = "name: track\nbase_model: lab/small\ndata: {train: train.jsonl, eval: eval.jsonl}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, base=BASE):
        (tmp_path / "recipe.yaml").write_text(base + text)
        return load_pipeline(tmp_path / "recipe.yaml", overrides)

    return load


@pytest.fixture
def refusal(load):
    def refusal(*arguments, **options):
        with pytest.raises(UsageError) as raised:
            load(*arguments, **options)
        return str(raised.value)

    return refusal
