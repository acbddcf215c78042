"""Linux has no F_FULLFSYNC, so a stand-in for macOS's notes what is asked of it."""

import errno
import fcntl
import os
import stat

import pytest

from podgate.agent import files, seals
from podgate.agent.archive import nofollow

FULL = 51


class Mac:
    def __init__(self):
        self.synced, self.errno = [], None

    def fcntl(self, descriptor, command):
        assert command == FULL
        if self.errno:
            raise OSError(self.errno, os.strerror(self.errno))
        self.note("full", descriptor)

    def note(self, how, descriptor):
        status = os.fstat(descriptor)
        self.synced.append((how, "folder" if stat.S_ISDIR(status.st_mode) else status.st_size))


@pytest.fixture
def mac(monkeypatch):
    mac = Mac()
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", FULL, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", mac.fcntl)
    monkeypatch.setattr(os, "fsync", lambda descriptor: mac.note("plain", descriptor))
    return mac


@pytest.fixture(params=[files.write_atomically, nofollow.add_file], ids=["replacing", "adding"])
def write(request, tmp_path):
    return lambda: request.param(str(tmp_path.resolve() / "file"), [b"text"], 0o644)


def test_a_file_and_then_its_folder_reach_the_drive(mac, write):
    write()
    assert mac.synced == [("full", 4), ("full", "folder")]


def test_a_sealed_file_reaches_the_drive_first(mac, tmp_path):
    (tmp_path / "file").write_text("text")
    seals.seal(str(tmp_path), "fingerprint")
    assert mac.synced[:2] == [("full", 4), ("full", "folder")]


@pytest.mark.parametrize("lacking", ["the system", "the volume"])
def test_fsync_serves_where_there_is_no_full_sync(mac, write, monkeypatch, lacking):
    mac.errno = errno.ENOTSUP
    if lacking == "the system":
        monkeypatch.delattr(fcntl, "F_FULLFSYNC")
    write()
    assert mac.synced == [("plain", 4), ("plain", "folder")]


def test_a_file_that_the_drive_did_not_take_gets_no_name(mac, write, tmp_path):
    mac.errno = errno.EIO
    with pytest.raises(OSError, match="Input/output"):
        write()
    assert (mac.synced, list(tmp_path.iterdir())) == ([], [])
