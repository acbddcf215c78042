"""A stand-in for the Hub on loopback, which the real client talks to, and which can misbehave."""

import base64
import fnmatch
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlparse

TOKEN = "hf_stand_in_token"
REPO = "lab/archive"
LFS_BYTES = 10_000
PAGE = 7


class Repository:
    def __init__(self, name):
        self.name, self.lock = name, threading.Lock()
        self.private = None  # Until the repo is created.
        self.gated = False  # Anyone may list its files, and only the token fetch them.
        self.licence = None
        self.commits = {}  # Each a dict of path to bytes, oldest first.

    @property
    def head(self):
        return list(self.commits)[-1]

    @property
    def files(self):
        return self.commits[self.head] if self.commits else {}

    def commit(self, files):
        with self.lock:
            self.private = True if self.private is None else self.private
            self.commits[hashlib.sha1(str(len(self.commits)).encode()).hexdigest()] = {**self.files, **files}


class StandInHub(ThreadingHTTPServer, Repository):
    """It is also the repo REPO, which most tests use."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        Repository.__init__(self, REPO)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {REPO: self}
        self.objects = {}
        self.received = []  # The paths of all commits.
        self.faults = []  # (a part of the request line, status), each used once.
        self.drops = ()  # Globs that a commit silently leaves out.
        self.corrupts = ()  # Globs that are served wrong, under the right hash.
        self.breaks_off = 0  # How many large downloads end halfway.
        self.before_commit = lambda: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def archive(self, **more):
        return {"repo": REPO, "endpoint": self.url, **more}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def route(self):
        hub, url = self.server, urlparse(self.path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        line = f"{self.command} {unquote(url.path)}"
        with hub.lock:
            fault = next((fault for fault in hub.faults if fault[0] in line), None)
            hub.faults.remove(fault) if fault else None
        if fault:
            return self.reply({"error": "Try later"}, fault[1])
        if self.command == "PUT":
            hub.objects[url.path.rpartition("/")[2]] = self.body
            return self.reply({})
        if line == "POST /api/validate-yaml":
            return self.reply({"errors": [], "warnings": []})
        has_token = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if line == "POST /api/repos/create":
            asked = json.loads(self.body)
            name = f"{asked['organization']}/{asked['name']}"
            repo = hub.repos.setdefault(name, Repository(name))
            if has_token and repo.private is None:
                repo.private = asked.get("visibility") == "private"
                repo.commit({".gitattributes": b"*.bin filter=lfs\n"})
            return (
                self.reply({"url": f"{hub.url}/{name}"})
                if has_token
                else self.reply({"error": "No token"}, 401)
            )
        self.repo = repo = next((one for name, one in hub.repos.items() if name in line), Repository(""))
        allowed = has_token or (repo.private is False and self.command != "POST")
        if repo.private is None or not allowed:
            return self.reply(
                {"error": "Repository not found"}, 404 if allowed else 401, {"X-Error-Code": "RepoNotFound"}
            )
        if line.endswith("/objects/batch"):
            return self.batch()
        action, revision, path = re.fullmatch(rf".*?/{repo.name}/?(\w*)/?([^/]*)/?(.*)", line, re.S).groups()
        revision = repo.head if revision in ("main", "") else revision
        if revision not in repo.commits:
            return self.reply({"error": "No such revision"}, 404, {"X-Error-Code": "RevisionNotFound"})
        return getattr(self, action or "revision")(revision, path, parse_qs(url.query))

    do_GET = do_POST = do_PUT = do_HEAD = route

    def revision(self, revision, *_):
        siblings = [{"rfilename": path} for path in self.repo.commits[revision]]
        card = {"cardData": {"license": self.repo.licence}} if self.repo.licence else {}
        self.reply(
            {
                "id": self.repo.name,
                "sha": revision,
                "private": self.repo.private,
                "siblings": siblings,
                **card,
            }
        )

    def tree(self, revision, folder, query):
        files = sorted(item for item in self.repo.commits[revision].items() if item[0].startswith(folder))
        start = int(query.get("cursor", [0])[0])
        page = []
        for path, content in files[start : start + PAGE]:
            page.append({"type": "file", "path": path, "size": len(content), "oid": blob_id(content)})
            if len(content) >= LFS_BYTES:
                page[-1].update(
                    oid=blob_id(b"a pointer"),
                    lfs={"oid": sha256(content), "size": len(content), "pointerSize": 9},
                )
        more = f'<{self.server.url}/api/models/{self.repo.name}/tree/{revision}/{folder}?cursor={start + PAGE}>; rel="next"'
        self.reply(page, headers={"Link": more} if start + PAGE < len(files) else {})

    def preupload(self, *_):
        ignored = self.repo.files.get(".gitignore", b"").decode().split()
        answers = [
            {
                "path": file["path"],
                "uploadMode": "lfs" if file["size"] >= LFS_BYTES else "regular",
                "shouldIgnore": matches(file["path"], ignored),
            }
            for file in json.loads(self.body)["files"]
        ]
        self.reply({"files": answers})

    def batch(self):
        objects = json.loads(self.body)["objects"]
        for item in objects:
            if item["oid"] not in self.server.objects:
                item["actions"] = {"upload": {"href": f"{self.server.url}/objects/{item['oid']}"}}
        self.reply({"transfer": "basic", "objects": objects})

    def commit(self, *_):
        hub, files = self.server, {}
        hub.before_commit()
        for line in map(json.loads, self.body.splitlines()):
            value = line["value"]
            if line["key"] != "header":
                files[value["path"]] = (
                    hub.objects[value["oid"]]
                    if line["key"] == "lfsFile"
                    else base64.b64decode(value["content"])
                )
        if len(files) > 100:
            return self.reply({"error": "Too many files in one commit"}, 413)
        hub.received += files
        self.repo.commit({path: content for path, content in files.items() if not matches(path, hub.drops)})
        return self.reply(
            {"commitUrl": f"{hub.url}/{self.repo.name}/commit/{self.repo.head}", "commitOid": self.repo.head}
        )

    def resolve(self, revision, path, _):
        hub = self.server
        content, token = self.repo.commits[revision].get(path), self.headers.get("Authorization")
        if self.repo.gated and token != f"Bearer {TOKEN}":
            return self.reply({"error": "Gated"}, 403 if token else 401, {"X-Error-Code": "GatedRepo"})
        if content is None:
            return self.reply(
                {"error": "No such file"}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": revision}
            )
        headers = {"ETag": f'"{sha256(content)}"', "X-Repo-Commit": revision}
        if matches(path, hub.corrupts):
            content = content[:-1] + bytes([content[-1] ^ 1])
        start = int(re.sub(r"\D", "", self.headers.get("Range", "0")))
        cut = len(content) // 2 if hub.breaks_off and len(content) > 2 << 20 and not start else None
        hub.breaks_off -= cut is not None
        return self.reply(content[start:], 206 if start else 200, headers, cut)

    def reply(self, value, status=200, headers=None, cut=None):
        content = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.send_response(status)
        for name, text in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, text)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[:cut])


def matches(path, globs):
    return any(fnmatch.fnmatch(path.rpartition("/")[2], glob) for glob in globs)


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
