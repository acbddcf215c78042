"""Launchers, tracked shell scripts and shell profiles: the places where an old venv hides."""

from __future__ import annotations

import glob
import itertools
import os
import re
from typing import Iterable, TypedDict

from podgate.agent import commands, files, venvs
from podgate.agent.git import Git
from podgate.agent.site import Site

PROFILES = (
    *(f"~/.{name}" for name in ("bashrc", "bash_profile", "bash_login", "bash_aliases", "profile")),
    *(f"~/.{name}" for name in ("zshrc", "zshenv", "zprofile", "config/fish/config.fish")),
    *("/etc/profile", "/etc/profile.d/*.sh", "/etc/bash.bashrc", "/etc/environment", "/etc/rp_environment"),
)
SCRIPT_BYTES = 1 << 20
DIFF_LINES = 12
SHELL_SHEBANG = re.compile(r"#!.*\b(?:ba|z|da|k)?sh\b")
BIN_FOLDER = re.compile(r"""([~$/][^\s"':=;]*)/bin(?:/activate\b|(?=[:"'\s]|$))""")
# A script's lines are shown in reports, and launchers often export a token. Compiled when first needed.
SECRET = (
    r"""(?i)((?:token|secret|passw(?:or)?d|key|auth\w*|credentials?|login|bearer)\w*["']?(?:\s*[=:]\s*|\s+)(?:bearer\s+)?)"""
    r"""(?:"[^"]*"|'[^']*'|\S+)|\b(?:hf_|gh[pousr]_|github_pat_|sk-|xox[abp]-|AKIA)[\w-]{12,}|(?<=://)[^/\s@]+(?=@)"""
)


class Mention(TypedDict):
    file: str
    line: int
    text: str
    folder: str


class Untracked(TypedDict):
    file: str
    nearest: str | None
    difference: list[str]


class Tracked(TypedDict):
    mentions: list[Mention]
    untracked: list[Untracked]


def loose_mentions(site: Site) -> list[Mention]:
    """Those that can be found without git: in launchers and profiles."""
    return mentions([*_matching(site["policy"]["launchers"]), *_matching(PROFILES)], site)


def tracked(site: Site, git: Git | None) -> Tracked:
    held = [os.path.join(git.folder, name) for name in git.tracked()] if git else []
    scripts = [path for path in held if _is_shell_script(path)]
    launchers = {os.path.realpath(path): path for path in _matching(site["policy"]["launchers"])}
    real_folder = os.path.realpath(git.folder) if git else ""
    # Not resolved further: git holds a link, but not what the link points to.
    in_git = {os.path.join(real_folder, os.path.relpath(path, git.folder)) for path in held} if git else set()
    loose = [path for real, path in launchers.items() if real not in in_git]
    texts = {path: _lines(path) for path in scripts} if loose else {}
    return Tracked(
        mentions=mentions((path for path in scripts if os.path.realpath(path) not in launchers), site),
        untracked=[_compare(path, texts) for path in loose],
    )


def login_venvs(site: Site) -> list[venvs.Stray]:
    """Other venvs that a login activates. Profiles are read and not run: some start tmux or never return."""
    python = commands.find("python", None) or commands.find("python3", None)
    owners = {os.environ.get("VIRTUAL_ENV") or (python and venvs.venv_of(python)): "The login shell"}
    for profile in _matching(PROFILES):
        for number, line in enumerate(_lines(profile), 1):
            for folder in BIN_FOLDER.findall("" if line.lstrip().startswith(("#", "alias ")) else line):
                expanded = os.path.expandvars(os.path.expanduser(folder))
                owners[venvs.venv_of(os.path.join(expanded, "bin", "python"))] = f"{profile}:{number}"
    return venvs.foreign(site["venv"], [(what, owner) for owner, what in owners.items() if owner])


def mentions(paths: Iterable[str], site: Site) -> list[Mention]:
    listed = dict.fromkeys(paths) if site["policy"]["stale"] else ()
    return [found for path in listed for found in mentions_in(path, _lines(path), site)]


def mentions_in(file: str, lines: list[str], site: Site) -> list[Mention]:
    """A folder counts under its whole path, and under its name after any `/`, as in $WORKSPACE/name."""
    folders = {os.path.basename(path): path for path in venvs.stale_paths(site)}
    if not folders:
        return []
    names = "|".join(map(re.escape, folders))
    pattern = re.compile(
        rf"""(?P<before>[^\s"'=:;(]*/|\bcd\s+|(?<![\w./-])(?=(?:{names})/))(?P<name>{names})(?![\w.-])"""
    )
    found = []
    for number, line in enumerate(lines, 1):
        for match in pattern.finditer(line):
            folder = folders[match["name"]]
            elsewhere = match["before"].startswith("/") and not re.search(r"\$|\.\.", match["before"])
            if not elsewhere or os.path.realpath(match[0]) == os.path.realpath(folder):
                found.append(Mention(file=file, line=number, text=_shown(line.strip()), folder=folder))
                break
    return found


def _compare(launcher: str, scripts: dict[str, list[str]]) -> Untracked:
    import difflib  # Most looks at a pod find no untracked launcher.

    lines = _lines(launcher)

    def likeness(script: str) -> tuple[float, float]:
        names = difflib.SequenceMatcher(None, os.path.basename(script), os.path.basename(launcher))
        return difflib.SequenceMatcher(None, scripts[script], lines).quick_ratio(), names.ratio()

    nearest = max(scripts, key=likeness, default=None)
    if nearest is None:
        return Untracked(file=launcher, nearest=None, difference=[])
    diff = list(difflib.unified_diff(scripts[nearest], lines, lineterm="", n=0))[2:]
    changed = [_shown(line) for line in diff if not line.startswith("@@")]
    more = [f"... and {len(changed) - DIFF_LINES} more lines"] if len(changed) > DIFF_LINES else []
    return Untracked(file=launcher, nearest=nearest, difference=changed[:DIFF_LINES] + more)


def _matching(patterns: Iterable[str]) -> list[str]:
    found = (sorted(glob.glob(os.path.expanduser(pattern), recursive=True)) for pattern in patterns)
    return [path for path in dict.fromkeys(itertools.chain(*found)) if os.path.isfile(path)]


def _is_shell_script(path: str) -> bool:
    ending = os.path.splitext(path)[1]
    if not os.path.isfile(path) or ending not in ("", ".sh", ".bash", ".zsh", ".sbatch", ".slurm"):
        return False
    return bool(ending or SHELL_SHEBANG.match(files.read_text(path, 100) or ""))


def _lines(path: str) -> list[str]:
    try:
        return (files.read_text(path, SCRIPT_BYTES) or "").replace("\r\n", "\n").rstrip("\n").split("\n")
    except PermissionError:
        if path.startswith("/etc/"):  # A profile that this user cannot read does not apply to this user.
            return []
        raise


def _shown(line: str) -> str:
    return re.sub(SECRET, lambda match: (match[1] or "") + "***", line[:2000])[:200]
