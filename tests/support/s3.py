"""A real S3 server of the tests' own, conda-forge's SeaweedFS, on loopback. A proxy before it can misbehave."""

import contextlib
import http.client
import json
import os
import sys
import tempfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from filelock import FileLock

from podgate.agent import conda
from podgate.agent.ports import free_port
from podgate.daemons import Daemon
from support.workspace import until

KEYS = {"aws_access_key_id": "lab", "aws_secret_access_key": "a-secret-of-the-tests"}
READ_ONLY = {"aws_access_key_id": "guest", "aws_secret_access_key": "another-secret-of-the-tests"}
ENV = {name.upper(): key for name, key in KEYS.items()}
PUBLIC = "open-to-all"
SEAWEEDFS, RCLONE = "seaweedfs=4.18", "rclone=1.73.3"


def program(spec, name):
    """Installed at the first use."""
    folder = Path.home() / ".cache/podgate-tests" / spec.replace("=", "-")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory() as scratch:
        if not (folder / "bin" / name).exists():
            site = {
                "workspace": scratch,
                "project": None,
                "venv": sys.prefix,
                "extras": [],
                "policy": {"require_env": []},
            }
            conda.install(site, spec, str(folder), scratch)
    return str(folder / "bin" / name)


class Seaweed(contextlib.ExitStack):
    def __enter__(self):
        super().__enter__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="podgate-s3-")))
        users = [("lab", KEYS, ["Admin"]), ("guest", READ_ONLY, ["Read", "List"])]
        identities = [
            {
                "name": name,
                "actions": actions,
                "credentials": [dict(zip(("accessKey", "secretKey"), keys.values(), strict=True))],
            }
            for name, keys, actions in users
        ]
        identities.append({"name": "anonymous", "actions": [f"Read:{PUBLIC}"]})
        (self.folder / "users.json").write_text(json.dumps({"identities": identities}))
        parts = [
            f"{part}.port{grpc}" for part in ("s3", "master", "volume", "filer") for grpc in ("", ".grpc")
        ]
        ports = {part: free_port() for part in parts}
        argv = [
            program(SEAWEEDFS, "weed"),
            "server",
            f"-dir={self.folder}",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
        ]
        argv += ["-s3", "-s3.config=users.json", "-s3.port.iceberg=0", "-master.telemetry=false"]
        argv += ["-master.volumeSizeLimitMB=1024", "-volume.max=2000", "-master.raftHashicorp"]
        argv += [f"-{name}={port}" for name, port in ports.items()]
        self.daemon = Daemon.start(argv, {"HOME": str(self.folder)}, self.folder / "log")
        self.callback(os.kill, self.daemon.pid, 9)
        self.port = ports["s3.port"]
        self.url = f"http://127.0.0.1:{self.port}"
        config = Config(
            s3={"addressing_style": "path"},
            retries={"total_max_attempts": 1},
            request_checksum_calculation="when_required",
        )
        self.client = boto3.client("s3", "us-east-1", endpoint_url=self.url, config=config, **KEYS)
        until(self._is_up, 180)
        return self

    def _is_up(self):
        assert self.daemon.alive, (self.folder / "log").read_text()
        with contextlib.suppress(BotoCoreError, ClientError):
            self.client.create_bucket(Bucket="lab")
        with contextlib.suppress(BotoCoreError, ClientError):
            return self.client.put_object(Bucket="lab", Key="up", Body=bytes(10_000))
        return False


class Bucket(ThreadingHTTPServer):
    """A new folder in the server's bucket, and a proxy to it."""

    daemon_threads = True

    def __init__(self, server, name="lab"):
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.behind, self.client, self.name = server, server.client, name
        self.url, self.root = f"http://127.0.0.1:{self.server_port}", f"{uuid.uuid4().hex[:8]}/"
        self.address = f"s3://{name}/{self.root[:-1]}"
        self.seen = []  # Each request's line and headers.
        self.faults = []  # (a part of the request line, status or "cut" or "lost"), each used once.
        self.before = lambda line, headers: None  # It may return a status too.

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # A client that was killed.

    def archive(self, **more):
        return {"s3": self.address, "endpoint": self.url, **more}

    def spec(self, **more):
        return {"kind": "s3", "url": self.address, "endpoint": self.url, "keys": KEYS, "prefix": "", **more}

    def names(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=self.root)
        return [one["Key"][len(self.root) :] for page in pages for one in page.get("Contents", ())]

    def get(self, name):
        with contextlib.suppress(self.client.exceptions.NoSuchKey):
            return self.client.get_object(Bucket=self.name, Key=self.root + name)["Body"].read()

    def put(self, name, content):
        self.client.put_object(Bucket=self.name, Key=self.root + name, Body=content)

    def remove(self, name):
        self.client.delete_object(Bucket=self.name, Key=self.root + name)

    def uploads(self):
        return self.client.list_multipart_uploads(Bucket=self.name, Prefix=self.root).get("Uploads", [])


class Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    CODES = {400: "InvalidRequest", 500: "InternalError", 501: "NotImplemented", 503: "SlowDown"}

    def log_message(self, *_):
        pass

    def route(self):
        bucket, line = self.server, f"{self.command} {self.path}"
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        bucket.seen.append((line, dict(self.headers)))
        fault = next((fault for fault in bucket.faults if fault[0] in line), None)
        with contextlib.suppress(ValueError):
            bucket.faults.remove(fault)
        fault = fault[1] if fault else bucket.before(line, self.headers)
        if fault in self.CODES:
            told = f"<Error><Code>{self.CODES[fault]}</Code><Message>Injected</Message></Error>".encode()
            return self.reply(fault, {"Content-Length": len(told)}.items(), told)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", bucket.behind.port)) as behind:
            behind.request(
                self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"}
            )
            answer = behind.getresponse()
            content, headers = answer.read(), dict(answer.getheaders())
        if headers.pop("Transfer-Encoding", None):
            headers["Content-Length"] = len(content)
        self.close_connection = bool(fault)
        if fault != "lost":
            self.reply(answer.status, headers.items(), content[: len(content) // 2] if fault else content)
        return None

    do_GET = do_POST = do_PUT = do_HEAD = do_DELETE = route

    def reply(self, status, headers, content):
        self.send_response_only(status)
        for name, text in headers:
            self.send_header(name, text)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)
