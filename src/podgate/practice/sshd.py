"""An SSH server for a practice pod on a machine without OpenSSH's: PORT HOST_KEY AUTHORIZED_KEYS."""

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


async def _serve(port: str, host_key: str, authorized_keys: str) -> None:
    server = await asyncssh.listen(
        "127.0.0.1",
        int(port),
        server_host_keys=[host_key],
        authorized_client_keys=authorized_keys,
        process_factory=_run,
        encoding=None,
        reuse_address=True,
    )
    await server.wait_closed()


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
