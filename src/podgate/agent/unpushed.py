"""What a git checkout has that no remote does."""

from __future__ import annotations

import hashlib
import os
import re
from typing import Mapping, NamedTuple

from podgate.agent import presence
from podgate.agent.archive import hashing
from podgate.agent.archive.entries import Entry, size_of
from podgate.agent.files import within
from podgate.agent.git import Git
from podgate.agent.protocol import AgentError
from podgate.agent.site import Site

SECONDS = 120
ON_A_HOST = re.compile(r"(?!file:)[^/]+:")  # A URL, or git's own host:path.


class Work(NamedTuple):
    store: str  # The folder with its objects and refs.
    committed: list[Entry]  # The files that are as HEAD has them, byte for byte.
    changed: int
    only_here: list[str]  # What the store has that no remote is known to have, in words.


def of(site: Site, folder: str, env: Mapping[str, str], by_path: Mapping[str, Entry]) -> Work:
    """Raises if git cannot say."""
    git = Git(folder, env, SECONDS)
    if os.path.realpath(git("rev-parse", "--show-toplevel")) != folder:
        raise AgentError("its .git is no repository")
    store = os.path.realpath(os.path.join(folder, git("rev-parse", "--git-common-dir")))
    rows = [row.split("\t", 1) for row in git("ls-tree", "-r", "-l", "-z", "HEAD").split("\0") if row]
    blobs = {f"{folder}/{name}": about.split() for about, name in rows if about.split()[1] == "blob"}
    has_modes = git.attempt("config", "--bool", "core.fileMode").out.strip() != "false"
    only_here = _only_here(site, git, env)

    # `git status` trusts times and flags, and does not see what a filter strips, such as a notebook's outputs.
    def is_committed(entry: Entry) -> bool:
        mode, _, blob, size = blobs[entry.path]
        if entry.kind == "link":
            target = os.fsencode(entry.target)
            return (mode, blob) == (
                "120000",
                hashlib.sha1(b"blob %d\0%s" % (len(target), target)).hexdigest(),
            )
        modes = ["100755" if entry.mode & 0o100 else "100644"] if has_modes else ["100755", "100644"]
        is_alike = entry.kind == "file" and mode in modes and size == str(entry.size)
        return is_alike and hashing.hash_entry(entry, as_git_blob=True) == blob

    present = [by_path[path] for path in blobs if path in by_path and by_path[path].fate == "archive"]
    committed = [e for e, same in zip(present, hashing.in_parallel(is_committed, present, size_of)) if same]
    deleted = sum(path not in by_path and not os.path.lexists(path) for path in blobs)
    return Work(store, committed, len(present) - len(committed) + deleted, only_here)


def counted(number: int, what: str, plural: str = "s") -> list[str]:
    return [f"{number:,} {what}{plural * (number > 1)}"] if number else []


def _only_here(site: Site, git: Git, env: Mapping[str, str]) -> list[str]:
    """The remotes are asked, since a branch that was pushed may have been deleted there."""
    refs = dict(
        line.split(" ", 1)[::-1]
        for line in git("for-each-ref", "--format=%(objectname) %(refname)").split("\n")
        if line
    )
    known, pushed, tags, silent = {*refs.values(), git("rev-parse", "HEAD")}, set(), set(), []
    for remote in git("remote").splitlines():
        if not _is_elsewhere(site, git.folder, git("ls-remote", "--get-url", "--", remote)):
            continue
        try:
            listed = Git(git.folder, env, site["policy"]["probe_seconds"])("ls-remote", "--", remote)
        except AgentError:
            silent.append(f"a remote, {remote}, that gives no answer")
            continue
        for tip, name in (line.split("\t", 1) for line in listed.split("\n") if line):
            # Where the remote has moved on to commits that were never fetched, its last known tip stands for them.
            fetched = (
                refs.get(name.replace("refs/heads/", f"refs/remotes/{remote}/", 1))
                if name.startswith("refs/heads/")
                else None
            )
            if tip in known or (fetched and git.commit(tip)):
                pushed.add(tip)
            elif fetched:
                pushed.add(fetched)
            if refs.get(name) == tip:
                tags.add(name)
    ours = ("--exclude=refs/remotes/*", "--exclude=refs/stash", "--all")
    commits = int(git("rev-list", "--count", *ours, "--not", *sorted(pushed), "--"))
    stashes = max(1, len(git("stash", "list").splitlines())) if "refs/stash" in refs else 0
    found = [
        *counted(commits, "unpushed commit"),
        *counted(sum(name.startswith("refs/tags/") and name not in tags for name in refs), "unpushed tag"),
        *counted(stashes, "stash", "es"),
        *["staged changes"] * bool(git("diff-index", "--cached", "--name-only", "HEAD", "--")),
    ]
    # Without the remote's word, its commits are not known to be unpushed.
    return [*silent, *found[1 if commits else 0 :]] if silent and commits else found


def _is_elsewhere(site: Site, folder: str, url: str) -> bool:
    """A remote that is a folder goes with the pod's disk, unless the pod is only a part of its machine."""
    if ON_A_HOST.match(url):
        return (
            not re.match(r"(?:\w+://)?(?:[^/@]*@)?(?:localhost\b|127\.)", url)
            or presence.practice_home() is not None
        )
    path = os.path.realpath(os.path.join(folder, os.path.expanduser(re.sub("^file://", "", url))))
    home = presence.practice_home()
    return home is not None and not any(
        within(path, os.path.realpath(top)) for top in (home, site["workspace"])
    )
