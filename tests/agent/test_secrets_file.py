import os

from podgate.agent.sync import secrets


def test_on_a_volume_that_ignores_modes_the_file_is_known_to_be_open_and_not_protected_for_ever(
    workspace, monkeypatch
):
    fleet = workspace.lab().fleet
    site, values = fleet.site(next(iter(fleet.pods.values()))), {"KEY": "value"}
    secrets.apply(site, {"KEY": "add"}, values, os.environ)
    assert not secrets.is_open(site)
    (workspace.root / ".env").chmod(0o644)
    assert secrets.plan(site, values, os.environ) == {"KEY": "protect"}

    real = os.stat
    monkeypatch.setattr(
        os,
        "stat",
        lambda *given, **named: os.stat_result(
            (real(*given, **named)[0] | 0o666, *real(*given, **named)[1:])
        ),
    )
    assert secrets.is_open(site)
    assert secrets.plan(site, values, os.environ) == {}
