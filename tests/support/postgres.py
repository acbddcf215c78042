"""A PostgreSQL cluster of the tests' own, on loopback."""

import contextlib
import glob
import os
import shutil
import subprocess
import tempfile
import uuid

import psycopg
import pytest

from podgate.agent.ports import free_port


@contextlib.contextmanager
def cluster():
    """Yields a function that makes an empty database, and returns what follows :// in its URL."""
    found = [shutil.which("pg_ctl"), *sorted(glob.glob("/usr/lib/postgresql/*/bin/pg_ctl"))[::-1]]
    if not (control := next(filter(None, found), None)):
        pytest.fail("These tests need PostgreSQL's server: pg_ctl on PATH, or Debian's postgresql.")
    user, port = "postgres" if os.geteuid() == 0 else None, free_port()  # It refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="podgate-postgres-") as folder:
        if user:
            shutil.chown(folder, user)

        def pg_ctl(*words):
            argv = [control, "-D", f"{folder}/data", "-l", f"{folder}/log", *words]
            subprocess.run(argv, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        def database():
            name = f"t{uuid.uuid4().hex}"
            with psycopg.connect(
                f"postgresql://lab@127.0.0.1:{port}/postgres", autocommit=True
            ) as connection:
                connection.execute(f"CREATE DATABASE {name}")
            return f"lab@127.0.0.1:{port}/{name}"

        pg_ctl("init", "-o", "--auth=trust --username=lab --encoding=UTF8 --locale=C --no-sync")
        pg_ctl("start", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        try:
            yield database
        finally:
            pg_ctl("stop", "-m", "immediate")
