"""A lab's own script in git, and ways to look at the runs that it makes."""

import json
import subprocess

from support.workspace import until

# Writes its arguments and its input's to result.json. `--wait FILE` holds it up, and `--fail X` fails with seed X.
SCRIPT = """\
import argparse, json, os, pathlib, sys, time

parser = argparse.ArgumentParser()
for name in ("out", "input", "seed", "wait", "fail"):
    parser.add_argument(f"--{name}")
parser.add_argument("words", nargs="*")
asked = parser.parse_args()
for step in range(3):
    print(f"loss={1 / (step + 1)}", flush=True)
pathlib.Path(asked.out, "started").write_text(str(os.getpid()))
while asked.wait and not os.path.exists(asked.wait):
    time.sleep(0.05)
if asked.fail and asked.fail == asked.seed and not os.path.exists("mended"):
    sys.exit("this seed is unlucky")
before = asked.input and json.loads(pathlib.Path(asked.input, "result.json").read_text())
told = {**vars(asked), "before": before, "prefix": sys.prefix, "group": os.environ.get("GROUP")}
pathlib.Path(asked.out, "result.json").write_text(json.dumps(told))
print("all done")
"""


def git(folder, *words):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run(["git", *identity, "-C", folder, *words], check=True, capture_output=True)


def commit_script(folder, text=SCRIPT, name="work.py"):
    (folder / name).write_text(text)
    git(folder, "init")
    git(folder, "add", name)
    git(folder, "commit", "-m", "script")


def command(*args, **more):
    arguments = ["--out", "{output}", "--seed", "{seed}", *map(str, args)]
    return {"method": "command", "command": {"script": "work.py", "args": arguments, **more}}


def script_recipe(workspace, *args, **keys):
    workspace.write("recipe.yaml", {"name": "own", **command(*args), **keys})


def read(path):
    return json.loads(path.read_text())


def started(folder, count=1):
    """The run and pid of each script that is under way in a pod's workspace."""

    def marks():
        found = [mark for mark in folder.glob(".podgate/runs/**/output/started") if mark.read_text()]
        return len(found) >= count and found

    runs = folder / ".podgate/runs"
    return [(mark.relative_to(runs).parts[0], int(mark.read_text())) for mark in until(marks)]


def stepping(folder, checkpoint=False):
    """The run's id and its trainer's pid, once it takes steps, or has sealed a checkpoint."""
    (file,) = until(lambda: list(folder.glob(".podgate/runs/*/progress.json")))
    until(lambda: read(file).get("checkpoint" if checkpoint else "step"))
    return file.parent.name, read(file)["pid"]
