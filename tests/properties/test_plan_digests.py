import gzip
import hashlib
import json
import os
import tempfile
from pathlib import Path

from hypothesis import example, given
from hypothesis import strategies as st

from podgate.agent.archive import entries, planning
from podgate.ledger.plan import Plan
from support.seeded import JSON, seeded
from support.trees import ODD_NAMES, write

INPUTS = st.dictionaries(st.sampled_from("abc"), JSON, max_size=3)
FILES = st.lists(
    st.builds("{}/{}".format, st.sampled_from(["x", "x/y", "x y"]), st.sampled_from(ODD_NAMES)),
    min_size=1,
    max_size=5,
    unique=True,
)
CHANGES = [
    lambda path: path.unlink(),
    lambda path: path.write_text("longer"),
    lambda path: path.chmod(0o700),
    lambda path: os.utime(path, ns=(0, 1)),
    lambda path: path.rename(f"{path}2"),
    lambda path: Path(f"{path}2").mkdir(),
    lambda path: Path(f"{path}2").symlink_to(path),
]


def plan(inputs, **more):
    return Plan(title="A plan", choices=["approve"], inputs=inputs, **more)


@seeded()
@given(INPUTS, INPUTS)
def test_a_digest_survives_storage_and_ignores_order_and_measurements(inputs, context):
    again = plan(dict(reversed(inputs.items())), context=context)
    assert Plan.model_validate_json(again.model_dump_json()).digest == plan(inputs).digest


@seeded(100)
@given(INPUTS, INPUTS)
@example({"a": 1}, {"a": True})
@example({"a": None}, {})
def test_other_inputs_have_another_digest(old, new):
    same = json.dumps(old, sort_keys=True) == json.dumps(new, sort_keys=True)
    assert (plan(old).digest == plan(new).digest) == same


@seeded(40)
@given(FILES, st.sampled_from(CHANGES))
def test_an_inventory_has_each_entry_once_and_its_digest_sees_any_change(names, change):
    with tempfile.TemporaryDirectory() as folder:
        root = write(Path(folder, "old"), dict.fromkeys(names, "text"))
        found = entries.walk(str(root))
        paths = [entry.path for entry in found]
        assert sorted(paths) == sorted(map(str, [root, *root.rglob("*")]))
        assert all(os.path.dirname(path) in paths[:at] for at, path in enumerate(paths) if at)

        planning.save_inventory(folder, "saved", {"roots": []}, found)
        approved = entries.digest(planning.load_inventory(folder, "saved"))
        assert entries.digest(entries.walk(str(root))) == approved
        change(root / names[0])
        assert entries.digest(entries.walk(str(root))) != approved


def test_an_inventory_of_the_first_release_is_read_and_has_the_digest_that_was_approved(tmp_path):
    (write(tmp_path / "old", {"a": "text"}) / "link").symlink_to("a")
    rows = [{**entry.as_json(), "name": entry.path} for entry in entries.walk(str(tmp_path / "old"))]
    (tmp_path / "inventory-saved.json.gz").write_bytes(
        gzip.compress(json.dumps({"roots": [], "entries": rows}).encode())
    )
    keys = ("path", "kind", "mode", "size", "mtime", "ctime", "target", "fate", "store", "name")
    parts = [
        [None if (key, row["kind"]) == ("mtime", "dir") else row.get(key) for key in keys] for row in rows
    ]
    approved = hashlib.sha256(json.dumps(parts).encode()).hexdigest()
    assert entries.digest(planning.load_inventory(str(tmp_path), "saved")) == approved
