import pytest

from podgate.errors import UsageError
from podgate.fleet.pods import load_fleet
from podgate.workspace.folder import find_config

FLEET = """\
defaults: {user: ubuntu, identity_file: keys/id, project: /workspace/lab/}
pods:
  pod1: {host: 203.0.113.7, port: 40122, gpus: 4, tags: [h200]}
  2: {host: 203.0.113.8, user: root, venv: /opt/venv}
"""


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "podgate.yaml").write_bytes(text.encode(encoding))
    return load_fleet(tmp_path / "podgate.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    "text",
    [
        FLEET,
        FLEET.replace(": ", ":\xa0"),
        FLEET.replace("\n", "\r\n"),
        FLEET.replace("host", "Host") + "policy:\n",
    ],
)
def test_defaults_apply_and_paths_start_at_the_file(tmp_path, text, encoding):
    first, second = load(tmp_path, text, encoding).pods.values()
    assert (first.place, first.venv) == ("ubuntu@203.0.113.7:40122", "/workspace/lab/.venv")
    assert first.address.fallback.identity_file == str(tmp_path / "keys/id")
    assert (second.name, second.place, second.venv) == ("2", "root@203.0.113.8:22", "/opt/venv")


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("pods: {a: {hots: x}}", "unknown key `pods.a.hots`. Did you mean `host`?"),
        ("polcy: {}", "Did you mean `policy`?"),
        ("pods:\n  a: {local: true}\n  a: {host: x}", 'podgate.yaml:3: found duplicate key "a"'),
        ("pods:\n\ta: 1", "podgate.yaml:2:"),
        ("- a", "`key: value` lines"),
        ("pods: [a]", "`pods`: should be `key: value` pairs"),
        ("pods: {a: }", "exactly one of"),
        ("pods: {a: {host: x, port: 70000}}", "`pods.a.port`"),
        ("pods: {a: {host: x, gpus: true}}", "gpus cannot be true"),
        ("pods: {'a b': {host: x}}", "a name has"),
        ("pods: {a: {host: x, venv: .venv}}", "must start with /"),
        ("pods: {a: {host: x}}\npolicy: {stale: [old]}", "must start with /"),
        ("archives: {oops: {folder: .}}", "would hold the workspace"),
        ("policy: {min_free_gb: .nan}", "finite"),
    ],
)
def test_a_mistake_names_its_place(tmp_path, text, says):
    with pytest.raises(UsageError) as raised:
        load(tmp_path, text)
    assert says in str(raised.value)
    assert "podgate.yaml" in str(raised.value)


def test_the_configuration_is_found_upwards(tmp_path, monkeypatch):
    load(tmp_path, "")
    (tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a/b")
    assert find_config() == tmp_path / "podgate.yaml"
