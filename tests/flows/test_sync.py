import json
import shutil
import stat
import subprocess

import pytest

from podgate.agent import packages
from podgate.agent.sync import steps
from podgate.errors import PodError
from podgate.fleet import sync
from podgate.fleet.volumes import Volumes
from podgate.practice.pods import make_venv
from podgate.practice.project import git, uv
from support.fleet import entry, install, member
from support.workspace import flow_run_of, script

SECRET = "hunter2 'it' \"$HOME\" #x"


def held(pod):
    return {
        name: found["version"]
        for name, found in packages.installed(packages.site_packages(str(pod.venv))).items()
    }


def test_a_bare_pod_is_built_at_once_and_a_second_sync_changes_nothing(served, ssh_pod, project, server):
    pod = ssh_pod(venv=False)
    (pod.bin / "uv").unlink()
    settings = entry(pod, repo=str(project.remote), extras=["gpu"], secrets=["HF_TOKEN"])
    served.configure({"pod1": settings}, policy={"watch": ["alpha"], "require_env": ["HF_TOKEN"]})
    assert served("sync", expect=1).codes == ["env.missing"]
    served.env["HF_TOKEN"] = SECRET

    reply = served("sync")

    assert (reply["findings"], reply["pods"]["pod1"]["healthy"], reply["decision"]["by"]) == (
        [],
        True,
        "podgate",
    )
    assert held(pod) == {"alpha": "1.0", "beta": "1.0", "kernels": "1.0"}
    assert stat.S_IMODE((pod.project / ".env").stat().st_mode) == 0o600
    assert (
        subprocess.check_output(["sh", "-c", '. ./.env; printf %s "$HF_TOKEN"'], cwd=pod.project, text=True)
        == SECRET
    )
    assert git(pod.project, "status", "--porcelain", "--branch") == "## main...origin/main"

    def snapshot():
        return {path: path.lstat().st_mtime_ns for path in pod.project.rglob("*") if ".git" not in path.parts}

    before = snapshot()
    assert "Nothing to change." in served.text("sync").out
    assert snapshot() == before

    (pod.project / ".env").write_text("# Mine\nOTHER=1\nexport HF_TOKEN=older\n")
    waiting = served("sync", expect=3)
    del served.env["HF_TOKEN"]
    served("approve", waiting["gate"]["id"], "--by", "ada")
    assert (pod.project / ".env").read_text().startswith('# Mine\nOTHER=1\nexport HF_TOKEN="hunter2')
    records = [
        file.read_bytes()
        for root in (served.root, pod.workspace / ".podgate/runs")
        for file in root.rglob("*")
        if file.is_file()
    ]
    shown = [reply.out, waiting.out, server.artifacts(flow_run_of(waiting)), server.post("/logs/filter")]
    assert "hunter2" not in str([records, shown])


def test_a_version_change_waits_and_hand_built_packages_stay(direct, ssh_pod, project):
    pod, dirty = member(ssh_pod, project), member(ssh_pod, project, "dirty")
    install(project, pod, "flash-attn==2.8", "alpha==1.0+cu128")
    (dirty.project / "scripts/train.sh").write_text("my edit")
    project.require(["alpha==1.0", "beta==2.0", "gamma==1.0"])
    direct.configure({"pod1": entry(pod), "dirty": entry(dirty)})
    before = (held(pod), git(pod.project, "rev-parse", "HEAD"))

    waiting = direct("sync", expect=3)

    assert waiting["plan"]["sections"][0]["rows"] == [
        ["beta", "change", "1.0 to 2.0"],
        ["gamma", "add", "1.0"],
    ]
    assert waiting.codes == ["git.dirty"]
    assert (held(pod), git(pod.project, "rev-parse", "HEAD")) == before
    done = direct("approve", waiting["gate"]["id"], "--by", "ada", expect=1)
    assert (done["status"], done["pods"]["pod1"]["healthy"]) == ("failed", True)
    assert held(pod) == {"alpha": "1.0+cu128", "beta": "2.0", "flash-attn": "2.8", "gamma": "1.0"}
    assert (dirty.project / "scripts/train.sh").read_text() == "my edit"

    exact = direct("sync", "--pods", "pod1", "--exact", expect=3)
    assert exact["plan"]["sections"][0]["rows"] == [
        ["alpha", "change", "1.0+cu128 to 1.0"],
        ["flash-attn", "remove", "2.8"],
    ]
    install(project, pod, "late==1.0")
    assert direct("approve", exact["gate"]["id"], "--by", "ada", expect=1).codes == ["gate.void"]
    assert "flash-attn" in held(pod)


class Syncer:
    """Plans and applies on real pods, without the flow around it."""

    def __init__(self, workspace, pods):
        self.workspace, self.pods = workspace, pods

    def parts(self, ref=None, exact=False, only=None, **policy):
        with self.workspace.configure(self.pods, policy=policy).lab() as lab:
            volumes = Volumes(lab)
            groups = sync.by_volume(volumes, lab.fleet.select(only))
            self.lab, self.exact = lab, exact
            return [part for group in groups for part in sync.plan_group(lab, group, volumes, ref, exact)]

    def refusals(self, **options):
        return [finding.code for part in self.parts(**options) for finding in part.findings]

    def apply(self, part):
        with self.lab:
            link = self.lab.link(part.pod)
            return link.remote(steps.apply)(link.site, part.plan, self.exact, {}, "run")

    def gated(self, part):
        return not sync.fleet_plan(self.lab, [part], self.exact, "run").only_adds


@pytest.fixture
def pod(ssh_pod, project):
    return member(ssh_pod, project)


@pytest.fixture
def syncer(workspace, pod):
    return Syncer(workspace, {"pod1": entry(pod)})


def break_interpreter(pod, pattern="python*"):
    for link in list(pod.venv.glob(f"bin/{pattern}")):
        link.unlink()
        link.symlink_to("/gone/python3.10")


def test_a_fast_forward_that_only_adds_needs_no_gate(syncer, pod, project):
    project.require(["alpha==1.0", "beta==1.0", "gamma==1.0"])
    (part,) = syncer.parts()
    assert (part.plan["code"]["action"], syncer.gated(part)) == ("fast-forward", False)
    syncer.apply(part)
    syncer.apply(part)
    assert "gamma" in held(pod)
    assert sorted(path.name for path in pod.workspace.iterdir()) == [".podgate", "lab"]


def test_exact_removes(syncer, pod, project):
    install(project, pod, "flash-attn==2.8", "alpha==1.0+cu128")
    assert not steps.disturbs_the_venv(syncer.parts()[0].plan)
    syncer.apply(*syncer.parts(exact=True))
    assert held(pod) == {"alpha": "1.0", "beta": "1.0"}


def test_nothing_unplanned_is_done(syncer, pod, project):
    project.push()
    (part,) = syncer.parts()
    install(project, pod, "beta==0.5")
    with pytest.raises(PodError, match="would now also change beta"):
        syncer.apply(part)
    assert held(pod)["beta"] == "0.5"


@pytest.mark.parametrize(("exact", "broken"), [(False, "python*"), (True, "python")])
def test_a_replacement_is_shown_with_what_it_loses(syncer, pod, project, exact, broken):
    install(project, pod, "flash-attn==2.8")
    break_interpreter(pod, broken)
    (part,) = syncer.parts(exact=exact)
    (section,) = sync.fleet_plan(syncer.lab, [part], exact, "run").sections
    assert syncer.gated(part)
    assert "THE WHOLE VENV IS REPLACED" in section.lines[0]
    assert ["flash-attn", "remove", "2.8"] in section.rows
    left = syncer.apply(part)
    subprocess.run([pod.venv / "bin/alpha"], check=True)
    kept = list(pod.project.glob(".venv*/lib/*/site-packages/flash_attn"))
    assert (left is None, len(kept)) == ((True, 0) if exact else (False, 1))


def test_the_old_venv_comes_back_if_the_new_one_does_not_import(syncer, pod, project):
    project.wheel("beta==2.0", source="raise ImportError('no libcuda')")
    project.require(["alpha==1.0", "beta==2.0"])
    break_interpreter(pod)
    with pytest.raises(PodError, match=r"beta does not import.*old venv is back"):
        syncer.apply(*syncer.parts())
    assert held(pod) == {"alpha": "1.0", "beta": "1.0"}


def test_a_package_that_lost_files_or_starts_another_venv_is_installed_again(syncer, pod):
    (module,) = pod.venv.glob("lib/*/site-packages/alpha")
    shutil.rmtree(module)
    (pod.venv / "bin/beta").write_text("#!/moved/.venv/bin/python\n")
    (part,) = syncer.parts()
    assert syncer.gated(part)
    syncer.apply(part)
    assert (module / "__init__.py").exists()
    subprocess.run([pod.venv / "bin/beta"], check=True)


def test_named_refs(syncer, pod, project):
    git(project.author, "tag", "v1")
    git(project.author, "checkout", "-b", "feature")
    project.push()
    git(project.author, "push", "--tags")
    assert syncer.refusals(ref="typo") == ["git.no_ref"]
    (onward,) = syncer.parts(ref="feature")
    assert syncer.gated(onward)
    syncer.apply(onward)
    assert git(pod.project, "status", "--porcelain", "--branch") == "## feature...origin/feature"
    (back,) = syncer.parts(ref="v1")
    assert (back.plan["code"]["action"], syncer.gated(back)) == ("switch", True)
    syncer.apply(back)
    assert git(pod.project, "rev-parse", "HEAD") == git(project.author, "rev-parse", "v1")
    git(pod.project, "commit", "--allow-empty", "-m", "On no branch")
    assert syncer.refusals(ref="main") == ["git.detached"]


def test_an_ignored_file_is_not_overwritten(syncer, pod, project):
    (pod.project / ".git/info/exclude").write_text("results.json\n")
    (pod.project / "results.json").write_text("the only copy")
    (project.author / "results.json").write_text("{}")
    project.push()
    with pytest.raises(PodError, match=r"would be overwritten.*results\.json"):
        syncer.apply(*syncer.parts())
    assert (pod.project / "results.json").read_text() == "the only copy"


def test_what_is_refused(syncer, pod, project):
    pyproject = project.author / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace("'alpha==1.0', ", ""))
    project.push()
    assert syncer.refusals() == ["lock.stale"]
    git(pod.project, "commit", "--allow-empty", "-m", "Local")
    assert syncer.refusals() == ["git.diverged"]
    script(pod.bin / "git", "exec sleep 60")
    assert syncer.refusals(probe_seconds=1) == ["git.unknown"]


def test_pods_on_one_volume(syncer, pod, project, ssh_pod):
    peer, copy = ssh_pod("peer", venv=False), ssh_pod("copy", venv=False)
    syncer.parts()
    shutil.copytree(pod.workspace, copy.workspace, symlinks=True, dirs_exist_ok=True)
    shared = {key: syncer.pods["pod1"][key] for key in ("workspace", "project", "venv")}
    syncer.pods.update(peer={**peer.entry(), **shared}, copy=entry(copy))
    project.push()
    assert [(part.pod.name, part.done_by) for part in syncer.parts()] == [
        ("pod1", None),
        ("peer", "pod1"),
        ("copy", None),
    ]

    with subprocess.Popen([pod.venv / "bin/python", "-c", "input()"], stdin=subprocess.PIPE) as process:
        (part,) = syncer.parts(only=["pod1"])
        process.communicate(b"\n")
    assert part.plan is None
    assert [
        f"on {name} is using" in f.message for name, f in zip(("pod1", "peer"), part.findings, strict=True)
    ] == [True] * 2

    peer.stop()
    assert syncer.refusals(only=["pod1"]) == ["volume.unknown"]
    assert syncer.parts(only=["pod1"], allow=["volume.unknown"])[0].plan


@pytest.mark.parametrize("own_work", [False, True])
def test_a_replaced_venv_is_deleted_only_if_the_lock_rebuilds_all_of_it(syncer, pod, project, own_work):
    if own_work:
        install(project, pod, "beta==1.0", source="built_by_hand = True")
    break_interpreter(pod)
    assert (syncer.apply(*syncer.parts()) is not None) is own_work


def test_a_missing_workspace_is_named_and_made(direct, ssh_pod):
    pod = ssh_pod()
    direct.configure({"pod1": {**pod.entry(), "workspace": str(pod.workspace / "new")}})
    assert list(direct("health", expect=1).errors) == ["workspace.missing"]

    assert "Makes the workspace" in direct.text("sync").out

    assert direct("health")["findings"] == []
    assert "Nothing to change. It has no project." in direct.text("sync").out
    (pod.workspace / "file").touch()
    direct("pods", "add", "pod1", "--update", "--workspace", pod.workspace / "file/below")
    assert "could not be made" in json.dumps(direct("sync", expect=1)["findings"])


def test_code_is_brought_without_a_lock(direct, ssh_pod, project):
    pod = ssh_pod(venv=False)
    (project.author / "uv.lock").unlink()
    project.push()
    direct.configure({"pod1": entry(pod, repo=str(project.remote))})

    bare = direct("sync", expect=1)

    assert (pod.project / "scripts/train.sh").exists()
    assert "--update --venv" in next(f["fix"] for f in bare["findings"] if f["code"] == "venv.missing")
    make_venv(pod.venv)
    (project.author / "new.py").touch()
    project.push()
    assert direct("sync").codes == ["lock.missing"]
    assert (pod.project / "new.py").exists()


def test_a_venv_that_lacks_locked_packages_is_a_finding_with_no_watch(direct, ssh_pod, project):
    pod = member(ssh_pod, project)
    direct.configure({"pod1": entry(pod, extras=["gpu"])})
    uv(pod.project, "pip", "uninstall", "--python", str(pod.venv), "beta")

    (finding,) = direct("health")["findings"]

    assert (finding["code"], finding["message"]) == (
        "venv.incomplete",
        "The venv has 1 of the 3 packages that uv.lock asks for. It lacks beta, kernels",
    )
    assert direct("sync")["findings"] == []
