"""Look for secrets in files, databases and command lines, also where they are compressed or in base64."""

import base64
import contextlib
import gzip
import threading
import zlib

import psutil
import sqlalchemy as sa


def found_in(places, secrets):
    """The pairs of a secret's name and a place that holds it."""
    spelt = {name: _spellings(secret.encode()) for name, secret in secrets.items()}
    return {
        (name, place)
        for place, content in places.items()
        for name, spellings in spelt.items()
        if any(spelling in content for spelling in spellings)
    }


def files_in(folder, without=()):
    found = {}
    for path in folder.rglob("*"):
        if path.is_file() and not any(path.is_relative_to(other) for other in without):
            with contextlib.suppress(FileNotFoundError):
                found[str(path)] = _unpacked(path.read_bytes())
    assert found, f"{folder} is empty"
    return found


def tables_in(url):
    """Read as rows, since a database's files split a long value over pages."""
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        return {
            f"table {name}": b"\n".join(
                _unpacked(cell) if isinstance(cell, bytes) else ascii(cell).encode()
                for row in connection.exec_driver_sql(f'SELECT * FROM "{name}"').all()
                for cell in row
            )
            for name in sa.inspect(connection).get_table_names()
        }


@contextlib.contextmanager
def command_lines():
    """Yields a set that gathers what `ps` would show."""
    seen, done = set(), threading.Event()

    def sample():
        while not done.wait(0.1):
            for pid in psutil.pids():
                with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as line:
                    seen.add(line.read())

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield seen
    finally:
        done.set()
        sampler.join()


def _spellings(secret):
    """In base64 it depends on where in a group of three bytes the secret starts."""
    return [secret, *(base64.b64encode(secret[start:])[:-4] for start in range(3))]


def _unpacked(content):
    with contextlib.suppress(OSError, EOFError, zlib.error):
        return gzip.decompress(content)
    return content
