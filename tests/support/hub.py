"""A stand-in for the Hub on loopback, which the real client talks to, and which can misbehave."""

import base64
import fnmatch
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlparse

TOKEN, READ_ONLY = "hf_stand_in_token", "hf_stand_in_reader"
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

    @property
    def storage(self):
        """Its history counts."""
        return sum(map(len, {content for files in self.commits.values() for content in files.values()}))

    def commit(self, files):
        """None deletes a file."""
        with self.lock:
            self.private = True if self.private is None else self.private
            now = {path: content for path, content in {**self.files, **files}.items() if content is not None}
            self.commits[hashlib.sha1(str(len(self.commits)).encode()).hexdigest()] = now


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
        self.faults = []  # (a part of the request line, status or "silence"), each used once.
        self.stored_elsewhere = 0  # In the owner's other private repos.
        self.lists_repos = True  # A fine-grained token may lack that right.
        self.over_quota = False  # Then commits and downloads are refused.
        self.closed = threading.Event()
        self.served = 0  # Bytes.
        self.drops = ()  # Globs that a commit silently leaves out.
        self.corrupts = ()  # Globs that are served wrong, under the right hash.
        self.breaks_off = 0  # How many large downloads end halfway.
        self.before_commit = lambda: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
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
            return (
                hub.closed.wait() if fault[1] == "silence" else self.reply({"error": "Try later"}, fault[1])
            )
        if self.command == "PUT":
            hub.objects[url.path.rpartition("/")[2]] = self.body
            return self.reply({})
        if line == "POST /api/validate-yaml":
            return self.reply({"errors": [], "warnings": []})
        has_token = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        may_read = has_token or self.headers.get("Authorization") == f"Bearer {READ_ONLY}"
        if line == "GET /api/whoami-v2" or line.endswith("/settings/repositories"):
            return self.account(line, has_token) if may_read else self.reply({"error": "Invalid token"}, 401)
        if hub.over_quota and ("/commit/" in line or "/resolve/" in line):
            return self.reply(
                {"error": "Private repository storage limit reached, please upgrade your plan"}, 403
            )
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
        allowed = may_read or (repo.private is False and self.command != "POST")
        if repo.private is None or not allowed:
            return self.reply(
                {"error": "Repository not found"}, 404 if allowed else 401, {"X-Error-Code": "RepoNotFound"}
            )
        if not has_token and (self.command == "POST" or line.endswith("/auth-check/write")):
            return self.reply({"error": "You have read access but not the required permissions"}, 403)
        if line.endswith("/auth-check/write"):
            return self.reply({})
        if line.endswith("/objects/batch"):
            return self.batch()
        action, revision, path = re.fullmatch(rf".*?/{repo.name}/?(\w*)/?([^/]*)/?(.*)", line, re.S).groups()
        revision = repo.head if revision in ("main", "") else revision
        if revision not in repo.commits:
            return self.reply({"error": "No such revision"}, 404, {"X-Error-Code": "RevisionNotFound"})
        return getattr(self, action or "revision")(revision, path, parse_qs(url.query))

    do_GET = do_POST = do_PUT = do_HEAD = route

    def account(self, line, may_write):
        hub = self.server
        if line == "GET /api/whoami-v2":
            token = {"accessToken": {"role": "write" if may_write else "read"}}
            return self.reply({"name": "ada", "orgs": [{"name": "lab", "roleInOrg": "write"}], "auth": token})
        if not hub.lists_repos:
            return self.reply({"error": "Forbidden"}, 403)
        repos = [(name, one.private, one.storage) for name, one in hub.repos.items() if one.commits]
        repos += [("lab/others", True, hub.stored_elsewhere), ("lab/published", False, 10**12)]
        told = {"type": "model", "updatedAt": "2026-01-01T00:00:00.000Z"}
        return self.reply(
            [
                {"id": name, "visibility": "private" if private else "public", "storage": size, **told}
                for name, private, size in repos
            ]
        )

    def revision(self, revision, *_):
        siblings = [{"rfilename": path} for path in self.repo.commits[revision]]
        card = {"cardData": {"license": self.repo.licence}} if self.repo.licence else {}
        self.reply(
            {
                "id": self.repo.name,
                "sha": revision,
                "private": self.repo.private,
                "siblings": siblings,
                "usedStorage": self.repo.storage,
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
            if line["key"] == "deletedFile":
                if value["path"] not in self.repo.files:
                    return self.reply({"error": "No such file"}, 404, {"X-Error-Code": "EntryNotFound"})
                files[value["path"]] = None
            elif line["key"] != "header":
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
        if start and start >= len(content):
            return self.reply({"error": "Range not satisfiable"}, 416)
        hub.served += len(content) - start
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
