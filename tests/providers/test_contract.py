"""What every provider's client must do, against its stand-in."""

import logging
import threading
import traceback
from pathlib import Path

import httpx
import paramiko
import psutil
import pytest

from podgate.agent.dotenv import parse
from podgate.agent.ports import free_port
from podgate.errors import PodgateError
from podgate.practice.pods import write_key
from podgate.providers import client
from podgate.providers.base import Offer, OfferGone, Refused, Unsure
from podgate.providers.kinds import KINDS

stoppable = pytest.mark.parametrize("kind", [name for name, kind in KINDS.items() if kind.can_stop])
DETACHED = "setsid sleep 600 >/dev/null 2>&1 </dev/null & echo $!"


def raised(error, code, call, *arguments):
    with pytest.raises(error) as caught:
        call(*arguments)
    (finding,) = caught.value.findings
    assert (type(caught.value), finding.code) == (error, code)
    assert finding.fix
    return str(caught.value)


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_offers_are_what_can_be_rented(rig):
    names, offers = rig.client.gpu_names(), rig.client.offers(1, 50)
    assert [name[:4] for name in set(names) - {offer.gpu for offer in offers}] == ["B200"]
    h100s = rig.client.offers(1, 50, names=[name for name in names if "H100" in name])
    assert {(offer.provider, offer.gpus, offer.memory_gb, offer.spot) for offer in h100s} == {
        (rig.kind, 1, 80, False)
    }
    assert len({offer.price_per_hour for offer in h100s}) > 1
    assert len({offer.id for offer in offers}) == len(offers) > len(h100s)
    eights = [offer for offer in rig.client.offers(8, 50) if "H100" in offer.gpu]
    assert eights and all(offer.gpus == 8 and 12 < offer.price_per_hour < 30 for offer in eights)
    assert bool(rig.client.offers(1, 50, spot=True)) == rig.client.has_spot
    assert rig.client.offers(1, 50, names=[]) == rig.client.offers(64, 50) == []


@pytest.mark.parametrize("openssh", [True, False])
def test_only_the_given_key_signs_in(rig, openssh, tmp_path):
    rig.stand_in.openssh = openssh
    machine = rig.rent()
    rig.client.authorize(machine, rig.public_key)
    made = rig.stand_in.machines[machine]
    assert rig.run(machine, "echo $GREETING $HOME") == f"hello {made.pod.home}"
    assert Path(rig.stand_in.settings()["pod"]["workspace"].replace("{machine}", machine)) == made.workspace
    write_key(tmp_path / "other")
    for other in (tmp_path / "other", made.pod.identity_file):
        with pytest.raises(paramiko.AuthenticationException):
            rig.run(machine, "true", other)


def test_a_boot_is_followed_and_the_real_price_is_told(rig, waits):
    rig.stand_in.boot_polls, rig.stand_in.surcharge, rig.stand_in.broken_boots = 2, 0.5, 1
    offer = rig.offer()
    for name, end, extra in (("first", "failed", 0.5), ("second", "running", 0)):
        machine = rig.rent(name, offer)
        looks = [rig.client.machine(machine) for _ in range(3)]
        assert [look.state for look in looks] == ["booting", "booting", end]
        assert [look.host is None for look in looks] == [True, True, end == "failed"]
        assert (looks[2].id, looks[2].name) == (machine, name)
        assert looks[2].price_per_hour == pytest.approx(offer.price_per_hour + extra)
    assert waits == []


def test_every_page_is_read(rig):
    rig.stand_in.page_size = 2
    made = {rig.stand_in.add_foreign(name): name for name in "abcde"}
    assert {machine.id: machine.name for machine in rig.client.machines()} == made


def test_a_throttled_create_is_sent_again_after_longer_and_longer_waits(rig, waits):
    offer = rig.offer()

    def throttle_what_follows(*call):
        if rig.stand_in.route(*call) == "register":
            rig.stand_in.throttle = 6

    if "register" in rig.stand_in.routes.values():
        rig.stand_in.on_call = throttle_what_follows
    else:
        rig.stand_in.throttle = 6
    rig.rent("pod", offer)
    assert waits == [0.5, 1, 2, 4, 8, 15]
    assert (rig.stand_in.created, rig.count("create")) == (1, 7)


def test_throttling_without_end_is_a_refusal(rig, waits):
    offer = rig.offer()
    rig.stand_in.throttle = 1000
    assert "too many calls" in raised(Refused, "provider.refused", rig.rent, "pod", offer)
    assert 60 < sum(waits) <= client.PATIENCE


@pytest.mark.parametrize("fault", ["error", "lost", "late"])
def test_a_create_without_an_answer_is_sent_once(rig, fault):
    rig.fail("create", fault)
    raised(Unsure, "provider.unreachable", rig.rent, "pod-7f")
    assert rig.count("create") == 1
    assert len(rig.client.machines()) == (fault == "lost")
    rig.stand_in.catch_up()
    assert [machine.name for machine in rig.client.machines()] == ["pod-7f"] * (fault != "error")


def test_a_create_that_times_out_is_sent_once(rig, monkeypatch):
    offer, arrived, over = rig.offer(), threading.Event(), threading.Event()
    rig.rent("first", offer)

    def hang(*call):
        if rig.stand_in.route(*call) == "create":
            arrived.set()
            over.wait()

    rig.stand_in.on_call = hang
    request = httpx.request

    def impatient(method, url, **options):
        creating = rig.stand_in.route(method, url.removeprefix(rig.stand_in.url)) == "create"
        return request(
            method, url, **{**options, **({"timeout": httpx.Timeout(60, read=0.02)} if creating else {})}
        )

    monkeypatch.setattr(httpx, "request", impatient)
    assert "ReadTimeout" in raised(Unsure, "provider.unreachable", rig.rent, "second", offer)
    assert arrived.wait(60) and rig.count("create") == 2
    rig.stand_in.balance = False
    over.set()


def test_other_calls_are_repeated(rig):
    machine = rig.rent()
    rig.fail("show", "error", "lost")
    assert rig.client.machine(machine).state == "running"
    rig.fail("show", *["error"] * client.TRIES)
    raised(Unsure, "provider.unreachable", rig.client.machine, machine)
    rig.fail("terminate", "error", "lost")
    rig.client.terminate(machine)
    assert rig.stand_in.machines == {}


def test_refusals_say_why_and_leave_no_machine(rig):
    offer = rig.offer()
    rig.stand_in.sold_out = {offer.id}
    raised(OfferGone, "provider.capacity", rig.rent, "pod", offer)
    rig.stand_in.sold_out, rig.stand_in.capacity = set(), 0
    raised(OfferGone, "provider.capacity", rig.rent, "pod", offer)
    assert rig.client.offers(1, 50) == []
    rig.stand_in.capacity, rig.stand_in.balance = None, False
    raised(Refused, "provider.balance", rig.rent, "pod", offer)
    assert rig.stand_in.created == 0


@pytest.mark.parametrize("key", ["wrong", "", "two\nlines", "kl\u00fcc"])
def test_a_wrong_key_names_its_variable(rig, key):
    machine = rig.stand_in.add_foreign("theirs")
    wrong = KINDS[rig.kind](key, rig.stand_in.url)
    for call in ([wrong.machines], [wrong.machine, machine], [wrong.create, rig.offer(), "pod", "key", 50]):
        assert wrong.key_variable in raised(Refused, "provider.key", *call)


@stoppable
def test_a_stop_ends_every_process_and_keeps_the_workspace(rig):
    machine, other = rig.rent(), rig.rent("other")
    kept = rig.stand_in.machines[machine].workspace / "kept"
    ours, theirs = rig.run(machine, f"echo 1 > {kept}; {DETACHED}"), rig.run(other, DETACHED)
    for _ in range(2):
        rig.client.stop(machine)
    stopped = rig.client.machine(machine)
    assert (stopped.state, stopped.host, stopped.price_per_hour) == ("stopped", None, None)
    assert (alive(ours), alive(theirs)) == (False, True)
    for _ in range(2):
        rig.client.start(machine)
    assert rig.run(machine, f"cat {kept}") == "1"


def test_a_machine_stops_itself_and_no_other(rig):
    request = rig.client.self_stop()
    assert (request is not None) == rig.client.can_stop
    if request:
        machine, other = rig.rent(), rig.stand_in.add_foreign("theirs")
        (file,) = [file for file in request["files"] if file.startswith("~/")]
        variables = parse(rig.run(machine, f"cat {file}"), {})
        assert variables[request["key"]] != rig.stand_in.key
        headers = {"Authorization": f"Bearer {variables[request['key']]}"}
        for target, status in ((other, 403), (variables[request["id"]], 200)):
            url = request["url"].format(id=target)
            reply = httpx.request(
                request["method"], url, json=request["body"], headers=headers, trust_env=False
            )
            assert reply.status_code == status
        assert {each.id: each.state for each in rig.client.machines()} == {
            machine: "stopped",
            other: "running",
        }


def test_a_terminated_machine_is_gone_with_its_disk_and_processes(rig):
    machine = rig.rent()
    workspace, pid = rig.stand_in.machines[machine].workspace, rig.run(machine, DETACHED)
    rig.fail("terminate", "lie")
    rig.client.terminate(machine)
    assert rig.client.machine(machine).state == "running" and alive(pid)
    for _ in range(2):
        rig.client.terminate(machine)
    assert (rig.client.machine(machine), rig.client.machines()) == (None, [])
    assert not workspace.exists() and not alive(pid)


def test_what_the_console_does_is_seen(rig):
    machine = rig.rent()
    before = rig.host_key(machine)
    rig.stand_in.restart(machine)
    assert rig.host_key(machine) != before
    rig.stand_in.delete(machine)
    assert rig.client.machine(machine) is None
    assert rig.client.machine("12345") is None


def test_a_wrong_base_url_never_reads_as_gone(rig):
    machine = rig.stand_in.add_foreign("theirs")
    astray = KINDS[rig.kind](rig.stand_in.key, rig.stand_in.url + "/v9")
    for call in ([astray.machine, machine], [astray.terminate, machine], [astray.machines]):
        assert f"providers.{rig.kind}.url" in raised(Refused, "provider.refused", *call)


@pytest.mark.parametrize(
    "reply", [(404, "<h1>Not Found</h1>"), (404, {}), (200, "<h1>Sign in</h1>"), (302, ""), (502, "")]
)
def test_a_proxys_page_never_reads_as_gone(scripted, reply):
    provider = scripted(reply)
    for call in (lambda: provider.machine("1"), lambda: provider.terminate("1"), provider.machines):
        with pytest.raises((Refused, Unsure)):
            call()


def test_a_reply_that_lacks_what_is_needed_is_no_answer(kind, scripted):
    provider = scripted((200, {"success": True}))
    offer = Offer(provider=kind, id="1", gpu="H100", gpus=1, memory_gb=80, price_per_hour=2)
    for call in ([provider.machine, "1"], [provider.machines], [provider.create, offer, "pod", "key", 50]):
        raised(Unsure, "provider.unreachable", *call)


def test_an_address_that_does_not_work(kind):
    raised(Unsure, "provider.unreachable", KINDS[kind]("key", f"http://127.0.0.1:{free_port()}").machines)
    raised(Refused, "provider.refused", KINDS[kind]("key", "ftp://127.0.0.1").machines)


def test_loopback_is_not_sent_through_a_proxy(rig, monkeypatch):
    for name in ("http_proxy", "all_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert rig.client.machines() == []


def test_no_secret_is_in_an_error_a_log_or_a_result(rig, scripted, caplog):
    """Every key, and every secret in a reply, begins with the same word."""
    caplog.set_level(logging.DEBUG)
    seen = [rig.rent(), rig.client.machines()]
    echo, private = "bad key secret-of-the-account\x1b[2J", {"env": {"TOKEN": "secret-of-a-pod"}}
    for reply in (
        (400, {"detail": echo, "msg": echo, "error": {"message": echo}, **private}),
        (500, "secret-of-a-pod"),
        (200, {"pods": [private], "instances": [private], "data": [private]}),
    ):
        with pytest.raises(PodgateError) as caught:
            scripted(reply).machines()
        assert caught.value.__context__ is None and "\x1b" not in str(caught.value)
        seen += traceback.format_exception(caught.value)
    assert "HTTP Request" in caplog.text
    assert "secret-" not in f"{seen} {caplog.text}"
