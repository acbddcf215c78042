import getpass
import os
import subprocess
import tempfile

import pytest

from podgate.errors import UsageError
from podgate.fleet.enrolment import parse_ssh_command
from podgate.practice.pods import write_key
from support.workspace import script, until


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        (
            "ssh root@203.0.113.7 -p 40122 -i ~/.ssh/id",
            {"host": "203.0.113.7", "user": "root", "port": 40122, "identity_file": "~/.ssh/id"},
        ),
        (
            "$ ssh -p40122 root@ssh5.example.org -L 8080:localhost:8080",
            {"host": "ssh5.example.org", "user": "root", "port": 40122},
        ),
        (
            "ssh -o Port=2 -l me -J a@gate:3 -tA 203.0.113.7",
            {"host": "203.0.113.7", "user": "me", "port": 2, "jump": "a@gate:3"},
        ),
        ("ssh://me@[2001:db8::1]:2", {"host": "2001:db8::1", "user": "me", "port": 2}),
        ("ssh lab-pod2", {"ssh": "lab-pod2"}),
    ],
)
def test_pasted_lines(line, entry):
    assert parse_ssh_command(line) == entry


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("ssh abc-123@ssh.runpod.io -i k", "SSH over exposed TCP"),
        ("ssh", "one host"),
        ("ssh a ls", "one host"),
        ("ssh a -p", "requires argument"),
    ],
)
def test_lines_that_will_not_do(line, says):
    with pytest.raises(UsageError, match=says):
        parse_ssh_command(line)


def test_add_and_import_keep_the_file_and_replace_nothing_unasked(workspace):
    config = workspace.root / "podgate.yaml"
    config.write_text("# Ours\npods:\n  here: {local: true}  # Keep me\n")
    workspace("pods", "add", "pod1", "ssh root@203.0.113.7 -p 40122", "--gpus", "4")
    (workspace.root / "pods.conf").write_bytes(
        "\ufeff# name host\r\npod1 203.0.113.9 5 4 H200 big one\r\n\r\npod2\t203.0.113.8 6 8 # x\r\n".encode()
    )
    before = config.read_text()
    assert workspace("pods", "import", "pods.conf", expect=2).codes == ["pod.exists"]
    assert workspace("pods", "add", "pod3", "ssh root@203.0.113.7 -p 99999", expect=2).codes == [
        "config.invalid"
    ]
    assert config.read_text() == before
    assert workspace("pods", "import", "pods.conf", "--update")["pods"] == {
        "pod1": "updated",
        "pod2": "added",
    }
    assert workspace("pods", "import", "pods.conf")["pods"] == {"pod1": "unchanged", "pod2": "unchanged"}
    pods = workspace.lab().fleet.pods.values()
    assert [(pod.place, pod.gpus, pod.tags) for pod in pods] == [
        ("local", None, []),
        ("root@203.0.113.9:5", 4, ["H200", "big one"]),
        ("root@203.0.113.8:6", 8, []),
    ]
    assert "# Ours" in config.read_text()
    assert "# Keep me" in config.read_text()
    (workspace.root / "pods.conf").write_text("pod4 203.0.113.1 22 8\npod5 203.0.113.1 H200\n")
    assert "pods.conf:2" in workspace("pods", "import", "pods.conf", expect=2).out


@pytest.fixture
def home(workspace, tmp_path):
    (tmp_path / "home/.ssh").mkdir(parents=True)
    workspace.env["HOME"] = str(tmp_path / "home")
    return tmp_path / "home"


def test_an_alias_through_a_jump_host_also_in_a_flow(served, ssh_pod, home):
    pod, gate = ssh_pod(), ssh_pod("gate", venv=False)
    (home / ".ssh/config").write_text(f"Include {home}/.ssh/pods\n")
    (home / ".ssh/pods").write_text(
        f"Host lab-pod\n  Port {pod.port} # A comment\n  ProxyJump gate\n  ForwardAgent Yes\nHost gate\n  Port {gate.port}\n"
        f"Host *\n  HostName 127.0.0.1\n  User {getpass.getuser()}\n  IdentityFile {pod.identity_file}\n"
    )
    paths = {"workspace": str(pod.workspace), "venv": str(pod.venv)}
    served.configure({"pod1": {"ssh": "lab-pod", "gpus": 0, **paths}}, defaults={"user": "nobody", "port": 1})
    served("health")
    served("audit")

    write_key(gate.host_key)
    gate.start()
    (finding,) = served("health", expect=1)["findings"]
    assert (finding["code"], "jump host" in finding["message"]) == ("pod.host_key", True)
    served("pods", "trust", "pod1")
    served("health")


def test_a_proxy_command(workspace, ssh_pod, home):
    pod = ssh_pod()
    ssh = (
        f"ssh -F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -i {pod.identity_file}"
    )
    (home / ".ssh/config").write_text(
        f"Host far\n  HostName 127.0.0.1\n  ProxyCommand {ssh} -q -p %p -W %h:%p %h\n"
    )
    settings = {**pod.entry(), "ssh": "far"}
    del settings["host"]
    workspace.configure({"pod1": settings})("health")


def test_an_encrypted_key_by_passphrase_or_agent(workspace, ssh_pod, home):
    pod = ssh_pod()
    workspace.configure({"pod1": pod.entry()})
    with (
        tempfile.TemporaryDirectory() as short,
        subprocess.Popen(["ssh-agent", "-D", "-a", f"{short}/agent"], stdout=subprocess.DEVNULL) as agent,
    ):
        try:
            until(lambda: os.path.exists(f"{short}/agent"))
            subprocess.run(
                ["ssh-add", "-q", pod.identity_file],
                env={**os.environ, "SSH_AUTH_SOCK": f"{short}/agent"},
                check=True,
            )
            subprocess.run(
                ["ssh-keygen", "-q", "-p", "-a", "1", "-P", "", "-N", "open sesame", "-f", pod.identity_file],
                check=True,
            )
            assert "PODGATE_SSH_PASSPHRASE" in workspace("health", expect=1)["findings"][0]["fix"]
            workspace.env["PODGATE_SSH_PASSPHRASE"] = "open sesame"
            workspace("health")
            workspace.env.update(PODGATE_SSH_PASSPHRASE="wrong", SSH_AUTH_SOCK=f"{short}/agent")
            workspace("health")

            workspace.configure(
                {"pod1": {"ssh": "lab-pod", "workspace": str(pod.workspace), "venv": str(pod.venv)}}
            )
            login = f"Host lab-pod\n HostName 127.0.0.1\n Port {pod.port}\n User {getpass.getuser()}\n"
            (home / ".ssh/config").write_text(f"{login} IdentityAgent none\n")
            assert workspace("health", expect=1).codes == ["pod.unreachable"]
            del workspace.env["SSH_AUTH_SOCK"]
            (home / "vault agent").symlink_to(f"{short}/agent")
            (home / ".ssh/config").write_text(f'{login} IdentityAgent "{home}/vault agent"\n')
            workspace("health")
        finally:
            agent.terminate()


def test_a_proxy_that_runs_no_commands(workspace, ssh_pod):
    pod = ssh_pod(venv=False)
    (pod.bin / "python3").unlink()
    script(pod.bin / "python3", 'echo "Error: Your SSH client doesn\'t support PTY"')
    assert (
        "SSH over exposed TCP"
        in workspace.configure({"pod1": pod.entry()})("health", expect=1)["findings"][0]["fix"]
    )


def keygen(*arguments):
    subprocess.run(["ssh-keygen", "-q", *map(str, arguments)], check=True)


@pytest.mark.parametrize(
    ("kind", "form", "passphrase"),
    [("rsa", "PKCS8", ""), ("ecdsa", "PKCS8", "open sesame"), ("rsa", "PEM", "")],
)
def test_keys_in_the_forms_that_ssh_keygen_writes(workspace, ssh_pod, home, kind, form, passphrase):
    pod = ssh_pod()
    keygen("-t", kind, "-m", form, "-N", passphrase, "-f", home / "key")
    with open(f"{pod.identity_file}.pub", "a") as allowed:
        allowed.write("\n" + (home / "key.pub").read_text())
    workspace.env["PODGATE_SSH_PASSPHRASE"] = passphrase
    workspace.configure({"pod1": {**pod.entry(), "identity_file": str(home / "key")}})("health")


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_a_certificate_beside_the_key_or_named_also_in_a_flow(served, ssh_pod, home, kind):
    pod = ssh_pod()
    keygen("-t", "ed25519", "-N", "", "-f", home / "ca")
    keygen("-t", kind, "-N", "", "-f", home / "key")
    with open(f"{pod.identity_file}.pub", "a") as allowed:
        allowed.write("\ncert-authority " + (home / "ca.pub").read_text())
    entry = {**pod.entry(), "identity_file": str(home / "key")}
    assert served.configure({"pod1": entry})("health", expect=1).codes == ["pod.unreachable"]
    keygen("-s", home / "ca", "-I", "lab", "-n", getpass.getuser(), home / "key.pub")
    served("health")

    (home / "key-cert.pub").rename(home / "issued")
    (home / ".ssh/config").write_text(f"Host far\n  HostName 127.0.0.1\n  CertificateFile {home}/issued\n")
    del entry["host"]
    served.configure({"pod1": {**entry, "ssh": "far"}})("audit" if kind == "ed25519" else "health")


def test_add_takes_a_pods_settings_and_changes_one_without_its_address(direct):
    flags = ["--workspace", "/data", "--repo", "git@example.org:lab/work.git", "--price", "2.5"]
    direct("pods", "add", "pod1", "ssh ada@203.0.113.7 -p 40122", *flags)
    assert direct("pods", "add", "pod1", "--venv", "/opt/venv", expect=2).codes == ["pod.exists"]
    direct("pods", "add", "pod1", "--venv", "/opt/venv", "--update")
    before = (direct.root / "podgate.yaml").read_text()

    for bad in (["pod1", "--update", "--project", "work"], ["pod1", "--update", "--price=-1"], ["pod2"]):
        direct("pods", "add", *bad, expect=2)

    pod = direct.lab().fleet.pod("pod1")
    assert (pod.project, pod.venv, pod.price_per_hour, pod.place) == (
        "/data/work",
        "/opt/venv",
        2.5,
        "ada@203.0.113.7:40122",
    )
    assert (direct.root / "podgate.yaml").read_text() == before
