import json
import subprocess
import sys
import time

import httpx
import pytest

from podgate.practice.pods import PracticePod
from podgate.providers.kinds import KINDS


def test_a_stand_in_refuses_a_field_that_the_api_lacks(rig, monkeypatch):
    sent, request = [], httpx.request

    def record(method, url, **options):
        if rig.stand_in.route(method, url.removeprefix(rig.stand_in.url)) == "create":
            sent.append(request(method, url, **{**options, "json": {**options["json"], "colour": "red"}}))
        return request(method, url, **options)

    monkeypatch.setattr(httpx, "request", record)
    rig.rent()
    assert sent[0].status_code in (400, 422) and "colour" in sent[0].text
    assert rig.stand_in.created == 1


@pytest.mark.timeout(120)
def test_a_stand_in_serves_until_it_is_told_to_end(tmp_path):
    note = tmp_path / "provider.json"
    with subprocess.Popen([sys.executable, "-m", "podgate.practice.providers", "runpod", tmp_path]) as server:
        try:
            while not note.exists() and server.poll() is None:
                time.sleep(0.02)
            told = json.loads(note.read_text())
            client = KINDS["runpod"](told["key"], told["settings"]["url"])
            pod = PracticePod(tmp_path, client.create(client.offers(1, 50)[0], "pod", "key", 50))
            assert pod.daemon.alive
        finally:
            server.terminate()
    assert server.returncode == 0 and not pod.daemon.alive and not note.exists()
