"""Data files, captures and rollouts for tests."""

import hashlib
import json

TOOLS = [
    {
        "name": "read",
        "description": "Read a file.",
        "parameters": {
            "path": {"type": "string", "description": "Which."},
            "lines": {"type": "integer", "description": "How many."},
        },
        "required": ["path"],
    },
    {"name": "clock", "description": "Tell the time.", "parameters": {}, "required": []},
]
INVENTORY = json.dumps(
    {"families": [{"tools": TOOLS}, {"held_out": True, "tools": [{"name": "secret"}]}]}, indent=1
)


def turns(*texts, system=None):
    start = [{"role": "system", "content": system}] if system else []
    return start + [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def row(question, answer="Yes.", system=None, **extra):
    return {"messages": turns(question, answer, system=system), **extra}


def words(seed, count=8):
    """A text that is like no other."""
    return " ".join(hashlib.md5(f"{seed} {n}".encode()).hexdigest()[:6] for n in range(count))


def jsonl(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "".join(
            (line if isinstance(line, str) else json.dumps(line, ensure_ascii=False)) + "\n" for line in rows
        )
    )
    return path


def capture(folder, name, /, **changes):
    fields = {
        "schema_version": "toolcaller-v1",
        "tool_schema_hash": hashlib.sha256(INVENTORY.encode()).hexdigest(),
        "example_id": f"{folder.name}-{name}",
        "role": "coder",
        "request": words(f"{folder.name}-{name}"),
        "available_tools": ["read", "clock"],
        "approval_state": "n/a",
        "review_status": "accepted",
        "provenance": {"source": "generated"},
        "policy_outcome": {"evaluated": True},
        "expected": {"decision": "call", "tool": "read", "arguments": {"path": "a", "lines": None}},
    }
    folder.mkdir(exist_ok=True)
    (folder.parent / "tools.json").write_bytes(INVENTORY.replace("\n", "\r\n").encode())
    return jsonl(folder / f"{name}.json", {**fields, **changes})


def branch(rollout, index, score, **more):
    fields = {
        "rollout_id": rollout,
        "task": words(rollout),
        "branch_index": index,
        "final_answer": f"Answer {index}",
    }
    return {"schema_version": "rollout-wire/v1", **fields, "objective_score": score, **more}
