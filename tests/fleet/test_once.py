import time
from concurrent.futures import ThreadPoolExecutor

from podgate.fleet.once import once


def test_threads_that_ask_together_share_one_answer():
    asked = []

    @once
    def load(name):
        asked.append(name)
        time.sleep(0.05)
        return name.upper()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(load, "aaaabbbb")) == list("AAAABBBB")
    assert sorted(asked) == ["a", "b"]
