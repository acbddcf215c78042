"""An archive that is a model repo on the Hugging Face Hub."""

import contextlib
import functools
import random
import re
import threading
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import httpx2
from huggingface_hub import (
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    ModelInfo,
    RepoFile,
    get_session,
    get_token,
    hf_hub_url,
    set_client_factory,
)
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
SILENCE_SECONDS = 300
FREE_PRIVATE_BYTES = 100 * 10**9
QUOTA = "the 100 GB that a free Hub account may keep private, its repos' history included"
# Xet raises the built-in ones, once its own tries are used up.
BROKEN = (httpx2.TransportError, ConnectionError, TimeoutError)
RACED = (409, 412)


class HubStore(Store):
    readers = 8
    lists_hashes = True
    batch_bytes = COMMIT_BYTES

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._spec, self._repo = spec, spec["repo"]
        self._api = HfApi(endpoint=spec.get("endpoint"), token=spec.get("token"))
        self._turn = threading.Lock()  # A job's own commits need not race, and its revision only moves on.
        limit_waiting()

    def about(self) -> About:
        info = self._info()
        has_token = self._spec.get("token") or get_token()
        if info is None and not has_token:  # Or that would show after a training.
            raise AgentError(
                f"{self._repo} does not exist or is private, and there is no token. Set HF_TOKEN"
            )
        public, free = not info.private if info else not self._spec.get("private", True), None
        if self._spec.get("writing"):
            account = self._retrying(self._api.whoami) if has_token else {}
            if info:
                self._retrying(lambda: self._api.auth_check(self._repo, write=True))
            elif not may_create(account, self._repo.partition("/")[0]):
                raise AgentError(
                    f"{self._repo} does not exist, and the token may not create it. Set HF_TOKEN to one that may"
                )
            free = None if public else max(0, FREE_PRIVATE_BYTES - self._private_bytes(account, info))
        return About(
            exists=info is not None, public=public, free_bytes=free, limit=QUOTA, machine=None, device=None
        )

    def prepare(self) -> None:
        if self._info() is None:
            private = self._spec.get("private", True)
            self._retrying(lambda: self._api.create_repo(self._repo, private=private, exist_ok=True))

    def pin(self) -> None:
        with self._turn:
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
            with self._turn:
                self._retrying(functools.partial(self._commit, batch))
            meter.add(sum(item.size for item in batch))

    def remove(self, names: Sequence[str]) -> None:
        """The repo's history keeps them, and they count against the quota until it is squashed."""

        def commit(batch: list[str]) -> None:
            self.pin()  # An earlier try may have landed, and the Hub refuses to delete what is not there.
            if present := sorted(self.listing().keys() & set(batch)):
                operations = [CommitOperationDelete(name, is_folder=False) for name in present]
                self._api.create_commit(
                    self._repo, operations, commit_message=f"Remove {len(present)} files with podgate"
                )

        for batch in batches(names, lambda _: 0, 0, COMMIT_FILES):
            self._retrying(functools.partial(commit, batch))

    def read(self, name: str, start: int = 0) -> Generator[bytes, None, None]:
        """Streamed, and taken up again where it broke off."""
        if self.revision is None:
            raise Missing(name)
        url = hf_hub_url(self._repo, name, revision=self.revision, endpoint=self._api.endpoint)
        position, waiting = start, Waiting(self._repo)
        while True:
            headers = {**build_hf_headers(token=self._api.token), "Accept-Encoding": "identity"}
            headers.update({"Range": f"bytes={position}-"} if position else {})
            try:
                with get_session().stream("GET", url, headers=headers, follow_redirects=True) as reply:
                    if reply.status_code == 404:
                        raise Missing(name)
                    if reply.status_code == 416:  # It ends before that.
                        return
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
        revision = self.wanted_revision or "main"

        def ask() -> ModelInfo | None:
            try:
                return self._api.model_info(self._repo, revision=revision)
            except GatedRepoError:
                raise
            except RepositoryNotFoundError:
                return None
            except RevisionNotFoundError:
                if not self._spec.get("or_latest"):
                    raise AgentError(f"{self._repo} has no revision {revision}") from None
                return self._api.model_info(self._repo, revision="main")

        return self._retrying(ask)

    def _private_bytes(self, account: dict[str, Any], info: ModelInfo | None) -> int:
        """Of all the owner's repos. A token that may not list them knows only of this one."""
        owner = self._repo.partition("/")[0]
        with contextlib.suppress(httpx2.HTTPError):
            repos = self._api.list_user_repos(
                None if owner.lower() == account.get("name", "").lower() else owner
            )
            return sum(repo.storage for repo in repos if repo.visibility == "private")
        return info.used_storage or 0 if info else 0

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
            except (httpx2.HTTPError, RuntimeError, *BROKEN) as error:
                waiting.after(error)


@functools.cache
def limit_waiting() -> None:
    """The client's own requests wait for ever, and some of them ask for that outright."""

    def limit(request: httpx2.Request) -> None:
        asked = request.extensions["timeout"]
        request.extensions["timeout"] = {phase: asked[phase] or SILENCE_SECONDS for phase in asked}

    hooks: dict[str, list[Callable[..., Any]]] = {"request": [*get_session().event_hooks["request"], limit]}
    set_client_factory(lambda: httpx2.Client(event_hooks=hooks, follow_redirects=True, timeout=None))


def may_create(account: dict[str, Any], owner: str) -> bool:
    """By what `whoami` says of the token. What that leaves open is left for the Hub to refuse."""
    token = account.get("auth", {}).get("accessToken", {})
    if token.get("role") == "fineGrained":
        scopes = token.get("fineGrained", {}).get("scoped", [])
        rights = (
            one["permissions"] for one in scopes if one["entity"].get("name", "").lower() == owner.lower()
        )
        return any(re.fullmatch(r"repo\.(?:\w+\.)?write", right) for some in rights for right in some)
    roles = {one["name"].lower(): one.get("roleInOrg") for one in [account, *account.get("orgs", [])]}
    return token.get("role") != "read" and roles.get(owner.lower(), "read") != "read"


class Waiting:
    """The client itself retries only some of its requests, and commits are not among them."""

    def __init__(self, repo: str) -> None:
        self._repo, self._began, self._pause = repo, 0.0, 0.5

    def after(self, error: BaseException) -> None:
        """Wait before the next try, or raise if there should be none."""
        self._began = (
            self._began or time.monotonic()
        )  # From the first failure, however long the call had run.
        # A failed upload comes wrapped.
        cause = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error
        status = cause.response.status_code if isinstance(cause, HfHubHTTPError) else None
        passing = status in (429, *RACED) or (status or 0) >= 500 or isinstance(cause, BROKEN)
        patience = PATIENCE_SECONDS["throttled" if status == 429 else "failing"]
        if not passing or time.monotonic() - self._began > patience:
            first_line = (str(cause).splitlines() or [type(cause).__name__])[0]
            said = (getattr(cause, "server_message", None) or first_line).partition("?")[0]
            advice = ". Set HF_TOKEN to a token that may use it" if status in (401, 403) else ""
            if status == 403 and "storage" in said.lower():
                advice = f". The account is over its storage quota, such as {QUOTA}."
                advice += " Until it has room again, downloads may be refused too"
            raise AgentError(f"the Hub, for {self._repo}: {status or ''} {said}{advice}") from None
        asked = cause.response.headers.get("Retry-After", "") if isinstance(cause, HfHubHTTPError) else ""
        # With jitter, or two pods whose commits raced would race again.
        time.sleep(
            min(int(asked), 600) if asked.isdigit() and int(asked) else self._pause * random.uniform(0.5, 1.5)
        )
        self._pause = min(2 * self._pause, 60)
