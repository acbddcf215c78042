"""Make each change to a file an operation, in a process that will never need them back."""

import builtins
import os

CHANGES = ("fsync", "replace", "rename", "link", "symlink", "unlink", "rmdir", "mkdir", "chmod")


class Written:
    """A file whose first write is an operation."""

    def __init__(self, file, operate):
        self._file, self._operate, self._begun = file, operate, False

    def write(self, data):
        if self._begun:
            return self._file.write(data)
        self._begun, path = True, os.readlink(f"/proc/self/fd/{self._file.fileno()}")
        return self._operate("write", lambda: self._file.write(data), path)

    def __getattr__(self, name):
        return getattr(self._file, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()


def watch_files(operate):
    """`operate` is given the kind of change, a function that makes it, and for a write, the path."""

    def watched(kind, real):
        def change(*args, **kwargs):
            if kind == "mkdir" and not kwargs and os.path.isdir(args[0]):
                return real(*args)
            return operate(kind, lambda: real(*args, **kwargs))

        return change

    def open_watched(file, mode="r", *args, real=open, **kwargs):
        opened = real(file, mode, *args, **kwargs)
        return Written(opened, operate) if set(mode) & set("wax") else opened

    for kind in CHANGES:
        setattr(os, kind, watched(kind, getattr(os, kind)))
    builtins.open = open_watched
