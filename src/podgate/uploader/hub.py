"""An archive that is a model repo on the Hugging Face Hub."""

import contextlib
import functools
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import httpx2
from huggingface_hub import CommitOperationAdd, HfApi, ModelInfo, RepoFile, get_session, get_token, hf_hub_url
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HfHubHTTPError,
    RepositoryNotFoundError,
    RevisionNotFoundError,
)
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from podgate.agent.archive.hashing import in_parallel
from podgate.agent.archive.store import About, Item, Listed, Missing, Spec, Store
from podgate.agent.files import CHUNK
from podgate.agent.grouping import batches
from podgate.agent.protocol import AgentError
from podgate.agent.work import Meter

R = TypeVar("R")

COMMIT_FILES = 75
COMMIT_BYTES = 20 << 30
# The Hub limits commits by the hour, so being throttled is worth a long wait. A failing server is not.
PATIENCE_SECONDS = {"throttled": 4500, "failing": 120}


class HubStore(Store):
    readers = 8

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._spec, self._repo = spec, spec["repo"]
        self._api = HfApi(endpoint=spec.get("endpoint"), token=spec.get("token"))

    def about(self) -> About:
        info = self._info()
        has_token = self._spec.get("token") or get_token()
        if info is None and not has_token:  # Or that would show after a training.
            raise AgentError(
                f"{self._repo} does not exist or is private, and there is no token. Set HF_TOKEN"
            )
        public = not info.private if info else not self._spec.get("private", True)
        return About(exists=info is not None, public=public, free_bytes=None, machine=None, device=None)

    def prepare(self) -> None:
        if self._info() is None:
            private = self._spec.get("private", True)
            self._retrying(lambda: self._api.create_repo(self._repo, private=private, exist_ok=True))

    def pin(self) -> None:
        info = self._info()
        self.revision = info.sha if info else None

    def listing(self) -> dict[str, Listed]:
        def tree() -> list[object]:
            with contextlib.suppress(EntryNotFoundError):
                return list(self._api.list_repo_tree(self._repo, recursive=True, revision=self.revision))
            return []

        # For a large file `blob_id` is only the hash of its pointer.
        return {
            file.path: Listed(size=file.size, sha256=file.lfs.sha256)
            if file.lfs
            else Listed(size=file.size, blob=file.blob_id)
            for file in (self._retrying(tree) if self.revision else [])
            if isinstance(file, RepoFile)
        }

    def put(self, items: Sequence[Item], meter: Meter) -> None:
        for batch in batches(items, lambda item: item.size, COMMIT_BYTES, COMMIT_FILES):
            self._retrying(functools.partial(self._commit, batch))
            meter.add(sum(item.size for item in batch))

    def read(self, name: str) -> Generator[bytes, None, None]:
        """Streamed, and taken up again where it broke off."""
        if self.revision is None:
            raise Missing(name)
        url = hf_hub_url(self._repo, name, revision=self.revision, endpoint=self._api.endpoint)
        position, waiting = 0, Waiting(self._repo)
        while True:
            headers = {**build_hf_headers(token=self._api.token), "Accept-Encoding": "identity"}
            headers.update({"Range": f"bytes={position}-"} if position else {})
            try:
                with get_session().stream(
                    "GET", url, headers=headers, follow_redirects=True, timeout=120
                ) as reply:
                    if reply.status_code == 404:
                        raise Missing(name)
                    hf_raise_for_status(reply)
                    seen = position if reply.status_code == 206 else 0
                    for chunk in reply.iter_bytes(CHUNK):
                        seen += len(chunk)
                        if seen > position:
                            yield chunk[max(0, len(chunk) - (seen - position)) :]
                            position, waiting = seen, Waiting(self._repo)
                return
            except httpx2.HTTPError as error:
                waiting.after(error)

    def _info(self) -> ModelInfo | None:
        revision = self._spec.get("revision") or "main"

        def ask() -> ModelInfo | None:
            try:
                return self._api.model_info(self._repo, revision=revision, timeout=120)
            except GatedRepoError:
                raise
            except RepositoryNotFoundError:
                return None
            except RevisionNotFoundError:
                if not self._spec.get("or_latest"):
                    raise AgentError(f"{self._repo} has no revision {revision}") from None
                return self._api.model_info(self._repo, revision="main", timeout=120)

        return self._retrying(ask)

    def _commit(self, batch: list[Item]) -> None:
        def operation(item: Item) -> CommitOperationAdd:
            source: Any = item.source if isinstance(item.source, str) else stack.enter_context(item.source())
            return CommitOperationAdd(item.name, source)

        message = f"Archive {len(batch)} files with podgate"
        with contextlib.ExitStack() as stack:
            operations = in_parallel(operation, batch, lambda item: item.size)
            self._api.create_commit(self._repo, operations, commit_message=message)

    def _retrying(self, call: Callable[[], R]) -> R:
        waiting = Waiting(self._repo)
        while True:
            try:
                return call()
            except (httpx2.HTTPError, RuntimeError) as error:
                waiting.after(error)


class Waiting:
    """The client itself retries only some of its requests, and commits are not among them."""

    def __init__(self, repo: str) -> None:
        self._repo, self._began, self._pause = repo, time.monotonic(), 0.5

    def after(self, error: BaseException) -> None:
        """Wait before the next try, or raise if there should be none."""
        # A failed upload comes wrapped.
        cause = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error
        status = cause.response.status_code if isinstance(cause, HfHubHTTPError) else None
        passing = status == 429 or (status or 0) >= 500 or isinstance(cause, httpx2.TransportError)
        patience = PATIENCE_SECONDS["throttled" if status == 429 else "failing"]
        if not passing or time.monotonic() - self._began > patience:
            first_line = (str(cause).splitlines() or [type(cause).__name__])[0]
            said = (getattr(cause, "server_message", None) or first_line).partition("?")[0]
            advice = ". Set HF_TOKEN to a token that may use it" if status in (401, 403) else ""
            raise AgentError(f"the Hub, for {self._repo}: {status or ''} {said}{advice}") from None
        asked = cause.response.headers.get("Retry-After", "") if isinstance(cause, HfHubHTTPError) else ""
        time.sleep(min(int(asked), 600) if asked.isdigit() and int(asked) else self._pause)
        self._pause = min(2 * self._pause, 60)
