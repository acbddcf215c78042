"""An SSH server for a practice pod on a machine without OpenSSH's: HOST PORT HOST_KEY AUTHORIZED_KEYS."""

import asyncio
import contextlib
import os
import sys
from typing import Any

import asyncssh


async def _copy(source: Any, sink: Any) -> None:
    with contextlib.suppress(OSError, asyncssh.Error):
        while chunk := await source.read(1 << 16):
            sink.write(chunk)
            await sink.drain()


async def _run(session: asyncssh.SSHServerProcess[bytes]) -> None:
    pipe = asyncio.subprocess.PIPE
    command = session.command or "echo 'A practice pod only runs commands.'"
    process = await asyncio.create_subprocess_shell(
        command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=os.environ["HOME"]
    )
    assert process.stdin
    stdin = process.stdin
    feeding = asyncio.create_task(_copy(session.stdin, stdin))
    feeding.add_done_callback(lambda _: stdin.close())
    await asyncio.gather(_copy(process.stdout, session.stdout), _copy(process.stderr, session.stderr))
    session.exit(await process.wait())
    feeding.cancel()


class _Server(asyncssh.SSHServer):
    """Reads the authorized keys at each sign-in, as OpenSSH does."""

    def __init__(self, authorized_keys: str) -> None:
        self._authorized_keys = authorized_keys

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn

    def begin_auth(self, username: str) -> bool:
        with contextlib.suppress(OSError, ValueError):  # There are none yet.
            self._connection.set_authorized_keys(self._authorized_keys)
        return True


async def _serve(host: str, port: str, host_key: str, authorized_keys: str) -> None:
    server = await asyncssh.listen(
        host,
        int(port),
        server_host_keys=[host_key],
        server_factory=lambda: _Server(authorized_keys),
        process_factory=_run,
        encoding=None,
        reuse_address=True,
    )
    await server.wait_closed()


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
