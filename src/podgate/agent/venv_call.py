"""Put a question to a program in the canonical venv, and wait for its answer."""

from __future__ import annotations

import os
import tempfile
from typing import Any

from podgate.agent import commands, files
from podgate.agent.environment import interpreter, job_environment
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site


def ask(site: Site, arguments: list[str], request: object, seconds: float) -> Any:
    """The program's last two arguments name the JSON files of request and answer."""
    with tempfile.TemporaryDirectory(prefix="podgate-") as folder:
        asked, answered = os.path.join(folder, "request.json"), os.path.join(folder, "answer.json")
        files.write_json(asked, request)
        argv = [interpreter(site["venv"]), "-I", *arguments, asked, answered]
        output = commands.run(argv, job_environment(site), seconds, cwd=folder)
        answer = files.read_json(answered)
    if answer is None:
        raise AgentError(f"{argv[0]} gave no answer: {output.complaint}")
    return answer
