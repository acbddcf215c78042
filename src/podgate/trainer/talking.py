"""The job behind `chat` and `serve`. It ends when it is cancelled, or when its lease runs out."""

import tempfile
from pathlib import Path

from podgate.agent import talking
from podgate.trainer import devices, libraries
from podgate.trainer.attempt import read_document
from podgate.trainer.progress import Progress


def talk(folder: Path) -> None:
    request: talking.Request = read_document(folder / talking.REQUEST)
    progress, serving = Progress(folder, request["track"]), request["serving"]
    # Not in the workspace: a socket's path must be short, and a network volume may take none.
    with progress.to_the_end(), tempfile.TemporaryDirectory(prefix="podgate-", dir="/tmp") as private:
        for problem in libraries.unfit(libraries.installed()):
            raise problem
        if serving and not serving["vllm"]:
            libraries.require_for("`transformers serve`", talking.SERVER_NEEDS)
        devices.claim(request["device"])
        progress.enter(status="loading_model")
        if serving:
            from podgate.trainer.serving import serve

            serve(request, serving, Path(private), folder / talking.READY, progress)
        else:
            from podgate.trainer.chatting import converse

            converse(request, Path(private), folder / talking.READY, progress)
