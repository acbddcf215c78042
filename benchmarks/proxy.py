"""A loopback proxy that adds 100 ms to each round trip. Given ports, it prints its own for each."""

import asyncio
import contextlib
import functools
import json
import sys
import time

ONE_WAY_SECONDS = 0.05


async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Data is late, and never held up by the data before it."""
    under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def deliver() -> None:
        while (item := await under_way.get())[1]:
            await asyncio.sleep(item[0] - time.monotonic())
            writer.write(item[1])
        writer.close()

    delivering = asyncio.create_task(deliver())
    with contextlib.suppress(OSError):
        while data := await reader.read(1 << 16):
            under_way.put_nowait((time.monotonic() + ONE_WAY_SECONDS, data))
    under_way.put_nowait((0, b""))
    await delivering


async def relay(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await asyncio.sleep(2 * ONE_WAY_SECONDS)  # TCP's own handshake.
    theirs = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(carry(reader, theirs[1]), carry(theirs[0], writer))


async def serve(ports: list[int]) -> None:
    servers = [await asyncio.start_server(functools.partial(relay, port), "127.0.0.1", 0) for port in ports]
    print(json.dumps([server.sockets[0].getsockname()[1] for server in servers]), flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(list(map(int, sys.argv[1:]))))
