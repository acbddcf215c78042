"""Scripts that travel to a pod with no project."""

import subprocess
from pathlib import Path

import pytest

from podgate.agent.files import sha256_of
from podgate.errors import Blocked
from podgate.training.scripts import inspect_script, is_as_approved
from support.runs import git

FILES = {
    "jobs/run.sh": "python jobs/train.py --config jobs/small.yaml\n",
    "jobs/train.py": "import lab.words\nprint(lab.words.GREETING)\n",
    "jobs/small.yaml": "a: 1\n",
    "jobs/other.yaml": "a: 2\n",
    "lab/words.py": "GREETING = 'hello'\n",
    "eval.jsonl": "sealed\n",
}


@pytest.fixture
def lab(workspace, ssh_pod):
    for name, text in FILES.items():
        (workspace.root / name).parent.mkdir(exist_ok=True)
        (workspace.root / name).write_text(text)
    for words in (["init"], ["add", *FILES], ["commit", "-m", "jobs"]):
        git(workspace.root, *words)
    with workspace.configure({"pod1": ssh_pod().entry()}).lab() as made:
        yield made


def send(lab, name="run.sh", words=()):
    return inspect_script(lab, lab.fleet.pod("pod1"), name, lab.fleet.root / "jobs/recipe.yaml", list(words))


def test_a_script_goes_with_what_it_names_and_imports_and_nothing_else(lab):
    script, findings = send(lab)
    root, head = (
        Path(script["root"]),
        subprocess.check_output(["git", "-C", lab.fleet.root, "rev-parse", "HEAD"], text=True),
    )
    sent = {str(file.relative_to(root)) for file in root.rglob("*") if file.is_file()}
    assert sent == set(FILES) - {"eval.jsonl", "jobs/other.yaml"}
    assert (script["commit"], script["sha256"], findings) == (head.strip(), sha256_of(script["path"]), [])
    assert "jobs/other.yaml" in send(lab, words=["--config=jobs/other.yaml"])[0]["imports"]

    link = lab.link(lab.fleet.pod("pod1"))
    assert is_as_approved(link, script, None)
    (root / "lab/words.py").write_text("GREETING = 'changed'\n")
    assert not is_as_approved(link, script, None)


@pytest.mark.parametrize(
    ("changed", "name", "code"),
    [
        ("run.sh", "run.sh", "command.modified"),
        ("new.py", "new.py", "command.untracked"),
        ("new.py", "no.py", "command.missing"),
    ],
)
def test_only_a_committed_script_goes(lab, changed, name, code):
    (lab.fleet.root / "jobs" / changed).write_text("# Not committed.\n")
    with pytest.raises(Blocked) as refusal:
        send(lab, name)
    assert [(found.code, "sync" in found.fix) for found in refusal.value.findings] == [(code, False)]
    assert not Path(lab.fleet.pod("pod1").own("code")).exists()


def test_a_named_file_that_differs_from_its_commit_is_said(lab):
    (lab.fleet.root / "jobs/small.yaml").write_text("a: 3\n")
    assert [(found.code, "small.yaml" in found.message) for found in send(lab)[1]] == [
        ("command.loose_import", True)
    ]


def test_a_launcher_that_would_take_other_runs_gpus_is_warned_of(lab):
    assert [found.code for found in send(lab, words=["deepspeed", "--num_gpus=2"])[1]] == [
        "command.takes_gpus"
    ]
