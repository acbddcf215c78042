"""Whether anybody is using a rented pod, and stopping it if not."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import time
import urllib.error
import urllib.parse
import urllib.request
from typing import ContextManager, Iterator, TypedDict, cast

from podgate.agent import dotenv, files, jobs, locks, presence, processes
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site

LOOK_SECONDS = 30
REQUEST_SECONDS = 30
STOPPING_SECONDS = 300  # A pod that is still there so long after its provider agreed has not been stopped.


class SelfStop(TypedDict):
    """A request that the pod makes of its provider, with `Authorization: Bearer` and its own key."""

    # Where the provider leaves the pod's variables, as lines of NAME=VALUE that may begin with `export`.
    files: list[str]
    key: str  # The name of the variable, as is `id`.
    id: str
    method: str
    url: str  # With {id}.
    body: dict[str, str]


class Activity(TypedDict):
    busy: list[str]  # Why, in words. Empty if the pod is idle.
    jobs: list[str]  # Those of the reasons that are podgate's jobs or GPU processes.
    idle_seconds: float  # 0 if no watcher runs, since nobody knows.
    self_stop: str | None  # Why the pod cannot stop itself, or None if it can.


class _Record(TypedDict):
    """What the watcher and the agent's calls tell each other. The watcher takes no settings from it."""

    watcher: processes.Identity
    site: Site
    seconds: float
    stop: SelfStop | None
    busy_at: float  # On the monotonic clock, which all processes share until a restart.
    failure: str | None
    stopping: bool


def watch(site: Site, seconds: float, stop: SelfStop | None) -> Activity:
    """Have one watcher run with these settings. With 0 seconds or no request, it only keeps the time."""
    with _turn(site):
        old = _read(site)
        if not old or old["stopping"] or (old["site"], old["seconds"], old["stop"]) != (site, seconds, stop):
            # A pod that answers after its stop was accepted has been started again.
            kept = old if old and not old["stopping"] else None
            record = _Record(
                watcher=processes.identify(os.getpid()),
                site=site,
                seconds=seconds,
                stop=stop,
                busy_at=kept["busy_at"] if kept else time.monotonic(),
                failure=kept["failure"] if kept and kept["stop"] == stop else None,
                stopping=False,
            )
            record["watcher"] = _detach(record)
            try:
                _write(record)
            except OSError:
                _kill(record)
                raise
            if old:
                _kill(old)
    return activity(site)


def activity(site: Site) -> Activity:
    found = presence.look(site)
    busy = [*found.work, *found.others]
    with _turn(site):
        record = _read(site)
        if record and (busy or found.ended):
            record["busy_at"] = time.monotonic()
            with contextlib.suppress(OSError):
                _write(record)
    if record is None:
        return Activity(busy=busy, jobs=found.work, idle_seconds=0, self_stop="no idle watcher runs on it")
    idle_seconds = 0 if busy else time.monotonic() - record["busy_at"]
    return Activity(busy=busy, jobs=found.work, idle_seconds=idle_seconds, self_stop=_obstacle(record))


def end(site: Site) -> None:
    """End the watcher, as a stop of the pod does."""
    with _turn(site):
        if record := _read(site):
            _kill(record)
            os.unlink(_file(site))


class _Watcher:
    """It keeps all that it needs in memory, so that neither a full disk nor an emptied /tmp leaves a pod billing."""

    def __init__(self, record: _Record) -> None:
        self._record, self._site = record, record["site"]
        self._was_busy = False

    def run(self) -> None:
        seconds, stop = self._record["seconds"], self._record["stop"]
        asked = 0.0
        # A practice pod ends by having its folders removed.
        while os.path.exists(self._site["workspace"]) or os.path.exists(os.path.expanduser("~")):
            time.sleep(min(LOOK_SECONDS, seconds / 4) if seconds else LOOK_SECONDS)
            if self._record["stopping"] and time.monotonic() > asked + STOPPING_SECONDS:
                self._tell("its provider accepted the request to stop it, and it still runs")
            if self._idle_for() < seconds or not (seconds and stop) or self._record["stopping"]:
                continue
            if self._idle_for() >= seconds:  # The first look may have waited long for nvidia-smi or a disk.
                asked = time.monotonic()
                self._tell(_ask_to_stop(stop))

    def _idle_for(self) -> float:
        try:
            found = presence.look(self._site)
            is_busy, ended = bool(found.work or found.others), found.ended
        except Exception:  # Whatever went wrong, the pod is not known to be idle, and the next look may work.
            is_busy, ended = True, []
        with self._shared():
            # What the last look saw may have gone on until just now.
            if is_busy or ended or self._was_busy:
                self._record["busy_at"] = time.monotonic()
        for sign in ended:
            with contextlib.suppress(OSError):
                os.unlink(sign)
        self._was_busy = is_busy
        return 0 if is_busy else time.monotonic() - self._record["busy_at"]

    def _tell(self, failure: str | None) -> None:
        with self._shared():
            self._record["failure"], self._record["stopping"] = failure, failure is None

    @contextlib.contextmanager
    def _shared(self) -> Iterator[None]:
        """Take in what the agent's calls have noted, and afterwards give them the record."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                stack.enter_context(_turn(self._site))
            stored = _read(self._site)
            if stored and stored["watcher"] != self._record["watcher"]:
                raise SystemExit  # Another was started while the record was gone.
            self._record["busy_at"] = max(self._record["busy_at"], stored["busy_at"] if stored else 0)
            yield
            if stored != self._record:
                with contextlib.suppress(OSError):
                    _write(self._record)


def _detach(record: _Record) -> processes.Identity:
    """A fork keeps the agent's command line, by which podgate's checks know that it uses nothing of the lab's."""
    hear, say = os.pipe()
    first = os.fork()
    if first == 0:
        try:
            os.setsid()
            if os.fork() == 0:
                os.chdir("/")
                record["watcher"] = processes.identify(os.getpid())
                os.write(say, json.dumps(record["watcher"]).encode())
                nothing = os.open(os.devnull, os.O_RDWR)
                for stream in (0, 1, 2):
                    os.dup2(nothing, stream)
                os.closerange(3, max(map(int, os.listdir("/dev/fd"))) + 1)
                _Watcher(record).run()
        finally:
            os._exit(0)
    os.close(say)
    os.waitpid(first, 0)
    with open(hear, "rb") as pipe:
        said = pipe.read()
    if not said:
        raise AgentError("the idle watcher did not start")
    return cast(processes.Identity, json.loads(said))


def _kill(record: _Record) -> None:
    if processes.alive(record["watcher"]):
        with contextlib.suppress(ProcessLookupError):
            os.kill(record["watcher"]["pid"], signal.SIGKILL)


def _obstacle(record: _Record) -> str | None:
    if record["stop"] is None:
        return "its provider gives it no key of its own"
    try:
        _credentials(record["stop"])
    except AgentError as error:
        return str(error)
    return record["failure"]


def _credentials(stop: SelfStop) -> tuple[str, str]:
    """The pod's id and key. They are read anew each time, since a provider may write them after sshd starts."""
    values = dict(os.environ)
    for path in reversed(stop["files"]):
        with contextlib.suppress(OSError):
            written = dotenv.parse(files.read_text(os.path.expanduser(path)) or "", {})
            values.update({name: value for name, value in written.items() if value})
    if missing := [name for name in (stop["id"], stop["key"]) if not values.get(name)]:
        places = " or ".join([*stop["files"], "its environment"])
        raise AgentError(f"there is no {' and no '.join(missing)} in {places}")
    return values[stop["id"]], values[stop["key"]]


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would take the key along, and turn the request into a GET that stops nothing."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _ask_to_stop(stop: SelfStop) -> str | None:
    """Why it failed, in no words of the provider's or the library's that could repeat the key."""
    try:
        pod, key = _credentials(stop)
        request = urllib.request.Request(
            stop["url"].replace("{id}", urllib.parse.quote(pod, safe="")),
            data=json.dumps(stop["body"]).encode() if stop["body"] else None,
            headers={
                "Authorization": f"Bearer {key}",
                "Content-Type": "application/json",
                "User-Agent": "podgate",
            },
            method=stop["method"],
        )
        urllib.request.build_opener(_NoRedirects).open(request, timeout=REQUEST_SECONDS).close()
    except AgentError as error:
        return str(error)
    except urllib.error.HTTPError as error:
        return f"its provider answered the request to stop it with status {error.code}"
    except urllib.error.URLError as error:
        return f"the request to stop it did not reach its provider: {error.reason}"
    except Exception as error:
        return f"the request to stop it failed with {type(error).__name__}"
    return None


def _turn(site: Site) -> ContextManager[int]:
    return locks.held(f"idle:{site['workspace']}")


def _file(site: Site) -> str:
    """Beside the locks, since other pods may share the workspace."""
    return locks.path_of(f"idle:{site['workspace']}") + ".json"


def _read(site: Site) -> _Record | None:
    """None unless its watcher lives."""
    with contextlib.suppress(OSError, ValueError):
        record: _Record | None = files.read_json(_file(site))
        if record and processes.alive(record["watcher"]):
            return record
    return None


def _write(record: _Record) -> None:
    os.makedirs(jobs.signs(record["site"]), exist_ok=True)
    files.write_json(_file(record["site"]), record)
