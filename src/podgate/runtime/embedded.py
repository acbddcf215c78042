"""The workspace's own Prefect server and worker: on loopback, behind a password."""

import importlib.util
import os
import secrets
import sys
import time
from pathlib import Path

import httpx
from filelock import FileLock
from pydantic import BaseModel

from podgate.agent import files
from podgate.agent.ports import free_port
from podgate.daemons import Daemon
from podgate.errors import PodgateError
from podgate.runtime import board_key
from podgate.workspace.folder import state_folder

USER = "podgate"
START_SECONDS = 240
PREFECT = [sys.executable, "-m", "prefect"]
QUIET = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
# Prefect's services look every five seconds or so for what podgate seldom or never has.
SELDOM = {
    "SERVICES_PAUSE_EXPIRATIONS_LOOP_SECONDS": "120",
    "SERVICES_REPOSSESSOR_LOOP_SECONDS": "120",
    "SERVICES_CLEANUP_RECONCILER_LOOP_SECONDS": "120",
    "SERVICES_CANCELLATION_CLEANUP_LOOP_SECONDS": "60",
    "SERVICES_FOREMAN_LOOP_SECONDS": "60",
    "SERVICES_LATE_RUNS_LOOP_SECONDS": "30",
    "SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "30",
    "EVENTS_PROACTIVE_GRANULARITY": "PT60S",
}


class State(BaseModel):
    format: int = 1
    port: int | None = None  # Kept over a restart where it is still free, so that links keep working.
    server: Daemon | None = None
    worker: Daemon | None = None


class EmbeddedServer:
    """Hold `lock` around starting and stopping, so that commands that race start one server."""

    def __init__(self, root: Path) -> None:
        self.folder = state_folder(root) / "server"
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.password_file = self.folder / "password"
        self.lock = FileLock(self.folder / "lock")

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._state().port}"

    @property
    def running(self) -> bool:
        server = self._state().server
        return server is not None and server.alive

    def start_server(self, config: Path) -> None:
        """Return once the server answers, starting it if need be."""
        if not self.running:
            self.stop()  # A worker may have outlived its server.
            if not self.password_file.exists():
                secret = f"{USER}:{secrets.token_urlsafe(24)}\n"
                files.write_atomically(str(self.password_file), [secret.encode()], mode=0o600)
            state = State(port=free_port(self._state().port))
            self._save(state)
            argv = [sys.executable, "-m", "podgate.runtime.server", str(state.port), board_key(config)]
            state.server = Daemon.start(argv, self._server_environment(), self.folder / "server.log")
            self._save(state)
        self._wait()

    def start_worker(self, config: Path) -> None:
        state = self._state()
        if state.worker is None or not state.worker.alive:
            argv = [sys.executable, "-m", "podgate.runtime.worker", str(config)]
            # It is told of a run that is due now. It asks only for those that are planned, and looks ahead.
            seldom = {"PREFECT_WORKER_QUERY_SECONDS": "25", "PREFECT_WORKER_PREFETCH_SECONDS": "35"}
            state.worker = Daemon.start(argv, self.environment() | seldom, self.folder / "worker.log")
            self._save(state)

    def stop(self) -> bool:
        """Says whether anything was running."""
        state = self._state()
        running = [daemon for daemon in (state.worker, state.server) if daemon and daemon.alive]
        for daemon in running:
            daemon.stop()
        self._save(State(port=state.port))
        return bool(running)

    def environment(self) -> dict[str, str]:
        """This process's variables, with Prefect's pointing here and nowhere else."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        direct = ",".join(filter(None, ["127.0.0.1", kept.get("no_proxy") or kept.get("NO_PROXY")]))
        return {
            **kept,
            **QUIET,
            "NO_PROXY": direct,
            "no_proxy": direct,
            "PREFECT_HOME": str(self.folder / "prefect"),
            "PREFECT_API_URL": f"{self.url}/api",
            "PREFECT_API_AUTH_STRING": self._password(),
        }

    def _server_environment(self) -> dict[str, str]:
        env = {
            **self.environment(),
            "PREFECT_SERVER_API_AUTH_STRING": self._password(),
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": self.url,
            "PREFECT_SERVER_UI_API_URL": "/api",  # Relative, so that the UI works through an SSH tunnel.
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            # By default each state of each task is a transaction of its own, and an audit has three for a pod.
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
            "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "200",
            # By default an hour of `reconcile` runs is planned ahead, and they fill the first pages of Runs.
            "PREFECT_SERVER_SERVICES_SCHEDULER_MIN_RUNS": "1",
            "PREFECT_SERVER_SERVICES_SCHEDULER_MIN_SCHEDULED_TIME": "PT3M",
            **{f"PREFECT_SERVER_{name}": value for name, value in SELDOM.items()},
        }
        installed = importlib.util.find_spec("prefect")
        if installed and installed.origin and not os.access(Path(installed.origin).parent, os.W_OK):
            env["PREFECT_SERVER_UI_STATIC_DIRECTORY"] = str(self.folder / "ui")
        return env

    def _wait(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        with httpx.Client(trust_env=False, timeout=5) as client:
            while self.running and time.monotonic() < deadline:
                try:
                    if client.get(f"{self.url}/api/health").is_success:
                        return
                except httpx.HTTPError:
                    pass
                time.sleep(0.2)
        what = "does not answer" if self.running else "stopped as it started"
        fix = f"Read {self.folder / 'server.log'}, then run `podgate down` and `podgate up`."
        raise PodgateError("server.unreachable", f"The embedded Prefect server {what}", fix)

    def _password(self) -> str:
        return self.password_file.read_text().strip()

    def _state(self) -> State:
        return State.model_validate(files.read_json(str(self.folder / "state.json")) or {})

    def _save(self, state: State) -> None:
        files.write_json(str(self.folder / "state.json"), state.model_dump())
