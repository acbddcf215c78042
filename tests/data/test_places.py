"""Data in a folder, under a glob, on the Hub, and as shares of one file."""

import io

import pyarrow.parquet
import pytest

from podgate.data import checking, hub_sets
from podgate.data.settings import DataChecks
from podgate.errors import UsageError
from podgate.recipes.recipe import Data
from podgate.training.inputs import origins_of
from support.data import jsonl, row, words
from support.hub import REPO, StandInHub


def rows(first, last):
    return [row(words(n), group_id=f"g{n // 4}") for n in range(first, last)]


def checked(folder, **data):
    return checking.check(origins_of(Data(**data), DataChecks(), folder / "recipe.yaml"), DataChecks())


def counts(report):
    return {name: split.scan.rows for name, split in report.splits.items()}


@pytest.mark.parametrize("place", ["set", "set/train-*.jsonl"])
def test_a_folder_and_a_glob_are_their_files_in_order(tmp_path, place):
    jsonl(tmp_path / "set/train-1.jsonl", *rows(0, 4))
    jsonl(tmp_path / "set/train-2.jsonl", *rows(4, 6), "{broken")
    jsonl(tmp_path / "set/test.jsonl", *rows(8, 12))
    jsonl(tmp_path / "whole.jsonl", *rows(0, 6))
    report = checked(tmp_path, train=place, eval="set")
    assert counts(report) == {"train": 6, "eval": 4}
    assert (
        report.splits["train"].scan.digest
        == checked(tmp_path, train="whole.jsonl").splits["train"].scan.digest
    )
    assert "train-2.jsonl:3" in report.findings[0].message


def test_shares_split_one_file_by_group(tmp_path):
    jsonl(tmp_path / "all.jsonl", *rows(0, 400))
    report = checked(tmp_path, train="all.jsonl", dev=0.05, eval="10%")
    assert counts(report) == {"train": 340, "dev": 20, "eval": 40}
    assert (report.leakage, report.findings) == ({"exact": 0, "near": 0, "lineage": 0}, [])


def test_a_problem_of_one_file_is_told_once_for_all_its_shares(tmp_path):
    jsonl(tmp_path / "all.jsonl", *({**each, "hint": "Think."} for each in rows(0, 400)))
    report = checked(tmp_path, train="all.jsonl", dev=0.05, eval=0.1)
    (finding,) = report.findings
    assert counts(report) == {"train": 340, "dev": 20, "eval": 40}
    assert finding.code == "data.unused_key"
    assert "are in 400 rows: hint" in finding.message


def test_a_hub_set_is_fetched_in_its_shards_and_pinned(workspace):
    def parquet(first, last):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows(first, last)), file := io.BytesIO())
        return file.getvalue()

    with StandInHub() as hub:
        hub.private = False
        shards = {
            "en/train-00000-of-00002": (0, 4),
            "en/train-00001-of-00002": (4, 12),
            "en/test-0": (12, 16),
            "de/train-0": (16, 17),
        }
        hub.commit({f"{name}.parquet": parquet(*span) for name, span in shards.items()})
        workspace.env.update(HF_ENDPOINT=hub.url, HF_HOME=str(workspace.root / "hf"), HF_HUB_OFFLINE="0")
        assert "has rows in de, en" in workspace("data", "check", REPO, expect=2).out
        splits = workspace("data", "check", REPO, "--subset", "en", "--eval", f"{REPO}:test")["splits"]
    assert (splits["train"]["rows"], splits["eval"]["rows"]) == (12, 4)
    assert splits["train"]["source"] == f"hf://datasets/{REPO}@{hub.head}:train"


def test_a_cards_configs_say_which_files_are_a_split():
    names = ["a/x-0.parquet", "a/x-1.parquet", "a/y.parquet", "b/train.parquet", "README.md"]
    files = [{"split": "train_sft", "path": "a/x-*"}, {"split": "test", "path": ["a/y.parquet"]}]
    configs = [{"config_name": "default", "data_files": files}, {"config_name": "b", "data_dir": "b"}]
    assert hub_sets._chosen(REPO, names, configs, "train", None, "train_sft") == names[:2]
    assert hub_sets._chosen(REPO, names, configs, "eval", None, None) == ["a/y.parquet"]
    assert hub_sets._chosen(REPO, names, configs, "train", "b", None) == ["b/train.parquet"]
    with pytest.raises(UsageError, match="It has: train_sft, test"):
        hub_sets._chosen(REPO, names, configs, "train", None, None)
