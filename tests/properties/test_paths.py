import itertools
import os
from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from podgate.agent.archive import entries, records, restoring, targets
from podgate.agent.files import within
from podgate.agent.protocol import AgentError
from support.seeded import seeded
from support.trees import write

NAMES = ["a", "ab", "a b", "[a]", "*", "..a", "\udce9"]
CLEAN = st.lists(st.sampled_from(NAMES), max_size=3).map(lambda parts: "/" + "/".join(parts))
RAW = st.lists(st.sampled_from([*NAMES, "..", ".", ""]), min_size=1, max_size=4).map("/".join)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("paths") / "work[1]"
    write(root, {f"{folder}/{name}": "" for folder in NAMES for name in NAMES})
    return {"workspace": str(root)}


@seeded(100)
@given(CLEAN, CLEAN)
def test_within_and_ancestors_go_by_whole_names(path, folder):
    assert within(path, folder) == PurePosixPath(path).is_relative_to(folder)
    assert list(entries.ancestors(path)) == list(map(str, PurePosixPath(path).parents))


@seeded()
@given(RAW)
def test_ancestors_end_however_a_path_is_spelt(path):
    assert len(list(itertools.islice(entries.ancestors(f"//{path}"), 99))) < 99


@seeded()
@given(
    st.lists(
        RAW.filter(lambda pattern: pattern[:1] not in "/" and ".." not in pattern.split("/")), max_size=3
    )
)
def test_patterns_give_roots_that_exist_and_do_not_overlap(site, patterns):
    roots = targets.expand(site, patterns)
    assert all(os.path.lexists(root) and within(root, site["workspace"]) for root in roots)
    assert not any(within(one, other) for one, other in itertools.permutations(roots, 2))
    assert roots == targets.expand(site, [f"{{workspace}}/{pattern}" for pattern in reversed(patterns)])


def test_a_name_that_exists_is_not_a_glob_and_nor_is_the_workspace(site):
    assert targets.expand(site, ["{workspace}/a?"]) == [site["workspace"] + "/ab"]
    for name in NAMES:
        assert targets.expand(site, [name]) == [f"{site['workspace']}/{name}"]


@seeded(150)
@given(RAW | RAW.map("/".__add__) | CLEAN, RAW, RAW | CLEAN)
def test_no_receipt_leads_out_of_the_folder_that_is_restored_into(site, root, below, workspace):
    into, head = site["workspace"] + "/into", {"workspace": workspace, "roots": [{"path": root}]}
    for path in (root, f"{root}/{below}"):
        entry = entries.entry_of(path, os.lstat("/"))
        receipt = records.Record.of(records.dump(head, [entry]))
        try:
            (moved,) = restoring._relocated(receipt, site["workspace"], into)
        except AgentError as refused:
            assert "not below one of its roots" in str(refused)
        else:
            assert within(os.path.normpath(moved.path), into)
