"""A track that the tiny model learns in seconds, and a webhook that keeps what it is told."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

RULES = {"metric": "decision_accuracy", "margin": 0.02, "floors": {"valid_json": 0.8}, "max_family_drop": 0.1}


def write_track(workspace, model, **changes):
    for split, rows in (("train", 48), ("eval", 24)):
        text = "".join(json.dumps(_row(split, number)) + "\n" for number in range(rows))
        (workspace.root / f"{split}.jsonl").write_text(text)
    recipe = {
        "name": "tiny",
        "base_model": str(model),
        "data": {"train": "train.jsonl", "eval": "eval.jsonl"},
        "adapter": {"dropout": 0},
        "train": {"learning_rate": 0.01, "max_steps": 80, "batch_size": 8, "max_length": 256},
        "promotion": RULES,
    }
    workspace.write("recipe.yaml", {**recipe, **changes})


def _row(split, number):
    family, decision = [("????????", "clarify"), ("........", "no_tool")][number % 2]
    request = f"{hashlib.sha256(f'{split}{number}'.encode()).hexdigest()[:4]} {family}"
    turns = [("user", request), ("assistant", json.dumps({"decision": decision}))]
    return {"messages": [{"role": role, "content": text} for role, text in turns], "family": decision}


@contextlib.contextmanager
def webhook(server, name, path="hook"):
    """A Prefect webhook block of that name. Yields the list of what it has received."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        server.save_block("webhook", name, url=f"http://127.0.0.1:{listener.server_port}/{path}")
        yield received
        listener.shutdown()
