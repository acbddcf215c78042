"""Serve a stand-in until SIGTERM. Once it is up, ROOT/provider.json has its key and settings."""

import argparse
import json
import signal
import time
from pathlib import Path

from podgate.agent import files
from podgate.practice.providers import STAND_INS


def main() -> None:
    parser = argparse.ArgumentParser("python -m podgate.practice.providers", description=__doc__)
    parser.add_argument("kind", choices=STAND_INS)
    parser.add_argument("root", type=Path)
    arguments = parser.parse_args()
    told: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: told.append(number))
    with STAND_INS[arguments.kind](arguments.root) as stand_in:
        note = stand_in.root / "provider.json"
        text = json.dumps({"key": stand_in.key, "settings": stand_in.settings()})
        files.write_atomically(str(note), [text.encode()], mode=0o600)
        while not told:
            time.sleep(0.1)
        note.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
