"""One tour with a secret in every place that takes one, and with names that are full of syntax."""

import base64
import gzip
import json
import re
import subprocess
import sys
import uuid

import pytest
from cryptography.hazmat.primitives import serialization
from markdown_it import MarkdownIt

from podgate.errors import PodgateError, UsageError
from podgate.ledger.ledger import Ledger
from podgate.practice.demo_lab import fingerprints
from podgate.recipes.pipeline import load_pipeline
from support.promoting import webhook, write_track
from support.searching import command_lines, files_in, found_in, tables_in
from support.trees import with_uploader, write
from support.workspace import flow_run_of, until

# If a shell reads this, the file that CANARY names appears.
SHELL = "$(touch $CANARY) `touch $CANARY`;'\"; touch $CANARY #"
NASTY = (
    f"{SHELL} **bold** [link](x) <img src=x> | [red]red \x1b[2J\x1b]0;title\x07 \u202e'); DROP TABLE runs;--"
)
KINDS = ("token", "shell", "dotenv", "passphrase", "ledger", "webhook", "pod", "pod_dotenv", "retired")


@pytest.mark.slow
def test_no_secret_is_kept_or_shown_and_names_stay_text(
    served, server, ssh_pod, hub, postgres, model, tmp_path, monkeypatch
):
    secrets = {kind: f"s{uuid.uuid4().hex}" for kind in KINDS}
    monkeypatch.setattr("support.hub.TOKEN", secrets["token"])
    canary, block, track = tmp_path / "canary", f"lab-{uuid.uuid4().hex[:6]}", "__tiny__.www.example.org"
    name = f"__pöd__.{uuid.uuid4().hex[:6]}"
    pod = with_uploader(ssh_pod(block, env={"POD_KEY": secrets["pod"], "CANARY": str(canary)}))
    there = write(
        pod.workspace / SHELL,
        {
            ".env": f"OWN_KEY={secrets['pod_dotenv']}\n",
            "old/.env": f"OLD_KEY={secrets['retired']}\n",
            f"old/{NASTY}": "text",
            f"{NASTY}/-rf": "more",
        },
    )
    before = fingerprints(there / "old"), fingerprints(there / NASTY)
    secrets.update(key=_lock(pod.identity_file, secrets["passphrase"]), server=server.password.split(":")[1])
    ledger = "postgresql+psycopg://" + postgres().replace("@", f":{secrets['ledger']}@")
    served.env.update(
        HF_TOKEN=secrets["token"],
        FROM_SHELL=secrets["shell"],
        PODGATE_SSH_PASSPHRASE=secrets["passphrase"],
        PODGATE_LEDGER_URL=ledger,
        CANARY=str(canary),
    )
    (served.root / ".env").write_text(f"FROM_FILE={secrets['dotenv']}\n")
    entry = {"workspace": str(there), "secrets": ["FROM_SHELL", "FROM_FILE"], "tags": [NASTY]}
    served.configure(
        {name: {**pod.entry(), **entry}},
        policy={"require_env": ["POD_KEY", "OWN_KEY"]},
        archives={"hub": hub.archive(), "safe": {"folder": str(tmp_path / "safe")}},
        notify=block,
    )
    write_track(served, model, name=track, job_name=NASTY, archive="hub")
    (served.root / "recipe.yaml").rename(served.root / f"{NASTY}.yaml")
    replies = []

    def podgate(*words, expect=0):
        replies.append(served(*words, expect=expect))
        return replies[-1]

    def approved(*words):
        return podgate("approve", podgate(*words, expect=3)["gate"]["id"], "--by", NASTY, "--note", NASTY)

    with command_lines() as lines, webhook(server, block, secrets["webhook"]) as notices:
        assert podgate("audit")["pods"][name]["healthy"]
        podgate("sync")
        retired = approved("retire", "old", NASTY, "--to", "hub", "--secrets-to", "safe")
        assert not (there / "old").exists()
        podgate("restore", retired["run"])
        run = podgate("train", f"{NASTY}.yaml", "--confirm-experiment", "--no-rehearsal", "--by", NASTY)[
            "run"
        ]
        podgate("note", run, NASTY, "--by", NASTY)
        podgate("eval", run)
        assert approved("promote", run)["champion"]
        screens = [served.text(*words) for words in (["show", run], ["show", retired["run"]], ["tracks"])]

    # Each secret did its work.
    assert (fingerprints(there / "old"), fingerprints(there / NASTY)) == before
    on_pod = found_in({".env": (there / ".env").read_bytes()}, secrets)
    assert {kind for kind, _ in on_pod} == {"shell", "dotenv", "pod_dotenv"}
    assert any(run in notice["subject"] for notice in notices)
    assert any(bytes(pod.venv) in line for line in lines)

    home = server.folder
    places = {
        **files_in(home, without=[home / "password", home / "ui"]),
        **{
            f"Prefect's {key}": rows
            for key, rows in tables_in(f"sqlite:///{home}/prefect/prefect.db").items()
        },
        **tables_in(ledger),
        **files_in(served.root, without=[served.root / ".env"]),
        **files_in(there / ".podgate"),
        **files_in(pod.home),
        **{f"{path} on the Hub": content for path, content in hub.files.items()},
        "command lines": b"\n".join(lines),
        "output": "".join(reply.out + reply.err for reply in replies + screens).encode(),
        "notices": json.dumps(notices).encode(),
    }
    assert found_in(places, secrets) == set()
    # The same search finds what those places should hold.
    holders = {place for _, place in found_in(places, {"run": run, "receipt": retired["run"]})}
    prefects = {f"Prefect's table {table}" for table in ("flow_run", "log", "artifact")}
    assert holders >= {*prefects, "table runs", "table receipts", "command lines", "output", "notices"}

    assert not canary.exists()
    assert [(note.text, note.by) for note in served.lab().ledger.runs.notes(run)] == [(NASTY, NASTY)]
    for screen in screens:
        assert screen.status == 0
        assert not set("\x1b\x07\u202e") & set(screen.out + screen.err)
    assert r"[red]red \x1b[2J" in screens[0].out
    pages = [
        server.board(served)["data"],
        *(v.decode() for k, v in hub.files.items() if k.endswith("README.md")),
    ]
    for flow_run in {flow_run_of(reply) for reply in replies if "url" in reply.json}:
        pages += [page for page in server.artifacts(flow_run).values() if isinstance(page, str)]
    shown = MarkdownIt("commonmark").enable("table").render("\n\n".join(pages))
    assert all(text in shown for text in ("**bold** [link](x) &lt;img src=x&gt;", name, track))
    assert not re.findall('<img src=x|href="x"|<strong>(?:bold|pöd|tiny)<|[\x1b\x07\u202e]', shown)


def _lock(identity_file, passphrase):
    """Encrypt a key. Returns a line of it that only the private half has."""
    key = serialization.load_ssh_private_key(identity_file.read_bytes(), None)
    form = serialization.PrivateFormat.OpenSSH
    encryption = form.encryption_builder().kdf_rounds(1).build(passphrase.encode())
    identity_file.write_bytes(key.private_bytes(serialization.Encoding.PEM, form, encryption))
    return identity_file.read_text().splitlines()[4]


def test_the_search_finds_a_secret_however_it_is_kept(tmp_path):
    secret = uuid.uuid4().hex
    kept = {"plain": f"a{secret}b".encode(), "packed": gzip.compress(secret.encode() * 9)}
    kept |= {f"base64-{n}": base64.b64encode(f"{'x' * n}{secret}y".encode()) for n in range(3)}
    places = files_in(write(tmp_path, {**kept, "clean": "nothing"}))
    argv = [sys.executable, "-c", "import sys; sys.stdin.read()", secret]
    with command_lines() as lines, subprocess.Popen(argv, stdin=subprocess.PIPE):
        until(lambda: found_in({"ps": b"".join(lines.copy())}, {"it": secret}), 60)
    assert found_in(places, {"it": secret}) == {("it", str(tmp_path / name)) for name in kept}


@pytest.mark.parametrize(
    "words", [("pods", "add", NASTY, "lab-pod"), ("data", "export", ".", "--as", "sft", "--name", NASTY)]
)
def test_a_name_with_syntax_is_refused_in_plain_text(workspace, words):
    before = (workspace.root / "podgate.yaml").read_text()
    refused = workspace.text(*words)
    assert (refused.status, (workspace.root / "podgate.yaml").read_text()) == (2, before)
    assert "letters, digits, dots, hyphens and underscores" in refused.err
    assert not set("\x1b\x07\u202e") & set(refused.err)


def test_a_track_with_syntax_in_its_name_is_refused(workspace):
    workspace.recipe("model", name=NASTY)
    with pytest.raises(UsageError, match=r"`name`: .* a name has up to 63 letters"):
        load_pipeline(workspace.root / "recipe.yaml")


@pytest.mark.parametrize("url", ["lab:hunter2@/podgate?host={}", "lab@/podgate?host={}&password=hunter2"])
def test_a_ledger_that_does_not_answer_is_named_without_its_password(tmp_path, url):
    with pytest.raises(PodgateError, match="cannot be used") as refused:
        Ledger("postgresql+psycopg://" + url.format(tmp_path))
    assert "hunter2" not in str(refused.value)
