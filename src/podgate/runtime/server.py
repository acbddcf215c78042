"""The embedded server's process: `prefect server start`, with writers that take turns and a link to the board.

Run as `python -m podgate.runtime.server PORT BOARD_KEY`.
"""

import asyncio
import contextlib
import functools
import gc
import re
import sys
from collections.abc import AsyncGenerator
from datetime import timedelta
from pathlib import Path
from typing import Any

import prefect
import sqlalchemy as sa
import uvicorn
from prefect.server.api import background_workers
from prefect.server.api.server import create_app
from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import provide_database_interface, set_database_config
from prefect.server.models.artifacts import read_latest_artifact
from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL, get_current_settings
from sqlalchemy.ext.asyncio import AsyncSession, AsyncSessionTransaction
from starlette.datastructures import Headers
from starlette.responses import HTMLResponse, RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

# Longer than a browser or a client keeps a connection that it does not use, so that none is closed under a request.
KEEP_ALIVE_SECONDS = 600
CHORES_EVERY = timedelta(seconds=3)
BOARD_LINK = (
    '<a href="/board" style="position: fixed; z-index: 20; top: 14px; left: 84px; padding: 4px 12px;'
    ' border-radius: 6px; background: #1a3fd0; color: white; font-size: 14px">Board</a>'
)


class TakingTurns(AioSqliteConfiguration):
    """Each transaction has the write lock from its start.

    Prefect's own take it at their first write. If another has committed since their first read, SQLite fails them at
    once, whatever its busy timeout, and the server answers 503. Submit reads a deployment and then writes a run.
    """

    def __init__(self, connection_url: str) -> None:
        super().__init__(connection_url)
        # SQLite's own wait is not in order of arrival, and each waiter would hold one of the pool's few connections.
        self._turn = asyncio.Lock()
        self._holder: object = None

    @contextlib.asynccontextmanager
    async def begin_transaction(
        self, session: AsyncSession, with_for_update: bool = False
    ) -> AsyncGenerator[AsyncSessionTransaction, None]:
        if self._holder is asyncio.current_task():  # One inside another would wait for itself.
            async with super().begin_transaction(session, with_for_update) as transaction:
                yield transaction
            return
        async with self._turn:
            self._holder = asyncio.current_task()
            try:
                async with session.begin() as transaction:
                    await session.execute(sa.text("BEGIN IMMEDIATE"))
                    yield transaction
            finally:
                self._holder = None


def with_board_link(app: ASGIApp, key: str) -> ASGIApp:
    """Prefect's UI is one page, and has no setting for a link of one's own."""
    own = get_current_settings().server.ui.static_directory
    index = (Path(own, "v2") if own else prefect.__ui_v2_static_subpath__) / "index.html"
    if not index.exists():  # Prefect could not unpack its UI, and has said so.
        return app
    page = HTMLResponse(index.read_text().replace("</body>", f"{BOARD_LINK}</body>"))

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        is_page = (
            scope.get("method") == "GET"
            and re.match("/v2/(?!assets/)", scope["path"])
            and "text/html" in Headers(scope=scope).get("accept", "")
        )
        if scope.get("path") == "/board":
            await RedirectResponse(await _board_page(key))(scope, receive, send)
        else:
            await (page if is_page else app)(scope, receive, send)

    return serve


async def _board_page(key: str) -> str:
    """Only its id is told here. The page asks for the password."""
    async with provide_database_interface().session_context() as session:
        board = await read_latest_artifact(session, key)  # type: ignore[attr-defined]
    return f"/v2/artifacts/artifact/{board.latest_id}" if board else "/v2/artifacts"


def look_less_often() -> None:
    """The queue of Prefect's own chores would wake about 30 times a second, and has no setting for that.

    Its reads still return as soon as there is something to read.
    """
    seldom = {"minimum_check_interval": CHORES_EVERY, "scheduling_resolution": CHORES_EVERY}
    vars(background_workers)["Worker"] = functools.partial(vars(background_workers)["Worker"], **seldom)
    try:
        from burner_redis.pubsub import PubSub  # type: ignore[import-untyped]
    except ImportError:  # Prefect does not promise what its queue is kept in.
        return
    read = PubSub.get_message

    async def get_message(*args: Any, timeout: float | None = 0, **kwargs: Any) -> Any:
        return await read(*args, timeout=timeout and max(timeout, CHORES_EVERY.total_seconds()), **kwargs)

    PubSub.get_message = get_message


class Unhurried(uvicorn.Server):
    async def main_loop(self) -> None:
        """It looks for a signal to stop once a second, in place of ten times."""
        while not await self.on_tick(0):
            await asyncio.sleep(1)


def main(port: str, board_key: str) -> None:
    url = PREFECT_API_DATABASE_CONNECTION_URL.value()
    if url.startswith("sqlite"):
        set_database_config(TakingTurns(url))
    look_less_often()
    app = with_board_link(create_app(final=True), board_key)
    gc.freeze()  # Or each full collection would walk all of Prefect.
    settings = uvicorn.Config(
        app,
        host="127.0.0.1",
        port=int(port),
        interface="asgi3",
        log_level="warning",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )
    Unhurried(settings).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
