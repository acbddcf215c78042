"""What only one provider does."""

import email.utils
import time

import pytest

from podgate.providers import vast
from podgate.providers.base import Offer, OfferGone, Refused, Unsure
from podgate.providers.kinds import KINDS

on_runpod, on_vast, on_lambda = (
    pytest.mark.parametrize("kind", [name]) for name in ("runpod", "vast", "lambda")
)
OFFER = Offer(provider="any", id="1", gpu="H100", gpus=1, memory_gb=80, price_per_hour=2)


@on_runpod
def test_runpod_is_told_the_tier_the_driver_and_the_mount(rig):
    secure = rig.offer()
    rig.client = KINDS["runpod"](rig.stand_in.key, rig.stand_in.url, image="lab/image", cloud="community")
    community = rig.offer()
    assert community.price_per_hour < secure.price_per_hour
    for offer, tier in ((secure, "SECURE"), (community, "COMMUNITY")):
        made = rig.stand_in.machines[rig.rent(tier, offer)]
        assert (made.price, made.request["cloud"], made.request["image"]) == (
            offer.price_per_hour,
            tier,
            "lab/image",
        )
        assert made.request["gpu"]["minCudaVersion"] == "13.0"
        assert made.request["mounts"] == {"persistent": {"size": 50, "path": "/workspace"}}


@on_runpod
def test_a_runpod_stop_loses_home_port_and_host_key_and_perhaps_the_gpu(rig):
    machine = rig.rent()
    rig.run(machine, "touch ~/note")
    port, host_key = rig.client.machine(machine).port, rig.host_key(machine)
    rig.client.stop(machine)
    rig.stand_in.capacity = 0
    with pytest.raises(OfferGone):
        rig.client.start(machine)
    rig.stand_in.capacity = None
    rig.client.start(machine)
    assert rig.client.machine(machine).port != port and rig.host_key(machine) != host_key
    assert rig.run(machine, "ls ~") == "bin"


@on_runpod
def test_a_broken_rule_or_a_wrong_status_at_runpod_is_no_lack_of_capacity(rig):
    rig.stand_in.broken_boots = 1
    for call in (lambda: rig.rent("pod", OFFER), lambda: rig.client.stop(rig.rent())):
        with pytest.raises(Refused) as caught:
            call()
        assert caught.value.findings[0].code == "provider.refused"


@on_runpod
def test_retry_after_is_obeyed(scripted, waits):
    date = email.utils.formatdate(time.time() + 100, usegmt=True)
    throttled = [(429, {}, ("Retry-After", wait)) for wait in ("7", "soon", date)]
    assert scripted(*throttled, (200, {"pods": []})).machines() == []
    assert waits[:2] == [7, 1] and 15 < waits[2] <= 100
    with pytest.raises(Refused, match="too many calls"):
        scripted((429, {}, ("Retry-After", "3600"))).machines()
    assert len(waits) == 3


@on_runpod
def test_runpod_lists_with_or_without_pages_and_never_in_part(scripted):
    pods = [{"id": "a", "status": "PROVISIONING", "ssh": None}, {"id": "b", "status": "TERMINATED"}]
    assert [(pod.id, pod.state) for pod in scripted((200, {"pods": pods})).machines()] == [("a", "booting")]
    for cursor in (None, "again"):
        with pytest.raises(Unsure):
            scripted(
                (200, {"pods": pods, "pagination": {"hasNextPage": True, "nextCursor": cursor}})
            ).machines()
    with pytest.raises(Unsure, match="still lists it"):
        scripted((404, {"status": 404, "detail": "not found"}), (200, {"pods": pods})).machine("a")


@on_vast
def test_vast_leaves_out_old_drivers_and_small_disks(rig):
    assert "Ohio, US" not in {offer.where for offer in rig.client.offers(1, 50)}
    assert rig.client.offers(1, 5000) == []


@on_vast
def test_a_vast_machine_keeps_its_key_private_and_logins_out_of_tmux(rig):
    home = rig.stand_in.machines[rig.rent()].pod.home
    assert (home / ".no_auto_tmux").exists()
    assert (home / vast.VARIABLES.removeprefix("~/")).stat().st_mode & 0o777 == 0o600


@on_vast
def test_a_bid_is_a_little_over_the_least_and_can_be_outbid(rig):
    offer = rig.offer(spot=True)
    machine = rig.rent(offer=offer)
    assert rig.stand_in.machines[machine].request["price"] == pytest.approx(1.21)
    assert rig.client.machine(machine).price_per_hour == pytest.approx(offer.price_per_hour)
    rig.stand_in.outbid(machine)
    assert rig.client.machine(machine).state == "stopped"
    rig.client.start(machine)
    assert rig.client.machine(machine).state == "booting"


@on_vast
@pytest.mark.parametrize(("faults", "error"), [([], OfferGone), (["error"] * 9, Unsure), (["lie"], Unsure)])
def test_what_a_low_bid_leaves_is_destroyed(rig, faults, error):
    low = rig.offer(spot=True).model_copy(update={"price_per_hour": 0.1})
    rig.fail("terminate", *faults)
    with pytest.raises(error):
        rig.rent(offer=low)
    assert (rig.stand_in.created, len(rig.stand_in.machines)) == (1, error is Unsure)


@on_vast
@pytest.mark.parametrize(
    ("actual", "current", "intended", "state"),
    [
        (None, "running", "running", "booting"),
        ("rebooting", "running", "running", "booting"),
        ("running", "stopped", "stopped", "stopped"),
        ("running", "running", "stopped", "running"),
        ("stopped", None, None, "stopped"),
        ("stopped", "running", "running", "booting"),
        *((word, "running", "running", "failed") for word in ("exited", "unknown", "offline", "frozen")),
    ],
)
def test_vasts_states(scripted, actual, current, intended, state):
    words = {
        "actual_status": actual,
        "cur_state": current,
        "next_state": intended,
        "intended_status": intended,
    }
    assert scripted((200, {"instances": {"id": 1, **words}})).machine("1").state == state


@on_vast
def test_vasts_errors_may_be_a_200_and_lack_any_field(scripted):
    for body in ({"success": False}, {"error": "invalid_args"}):
        with pytest.raises(Refused):
            scripted((200, body)).stop("1")
    for reply in ((410, ""), (404, {"success": False})):
        with pytest.raises(OfferGone):
            scripted(reply).create(OFFER, "pod", "key", 50)
    with pytest.raises(Refused, match="VAST_API_KEY"):
        scripted((404, {"error": "auth_error"})).create(OFFER, "pod", "key", 50)
    assert scripted((200, {"error": "not_found"}), (200, {"instances": []})).machine("1") is None


@on_lambda
def test_lambda_gets_each_key_once_even_if_the_reply_is_lost(rig):
    rig.fail("register", "lost")
    first = rig.rent()
    rig.public_key = rig.public_key.strip() + " another comment"
    second = rig.rent("second")
    assert (len(rig.stand_in.ssh_keys), rig.count("register")) == (1, 2)
    one, other = map(rig.client.machine, (first, second))
    assert one.host != other.host and (one.port, one.user) == (None, "ubuntu")


@on_lambda
def test_a_preempted_machine_is_gone_and_a_terminating_one_is_not(rig, scripted):
    rig.stand_in.preempt(machine := rig.stand_in.add_foreign("theirs"))
    assert (rig.client.machine(machine), rig.client.machines()) == (None, [])
    assert scripted((200, {"data": {"id": "a", "status": "terminating"}})).machine("a").state == "ending"


@on_lambda
def test_lambdas_gpu_is_read_from_the_types_name_if_need_be(scripted):
    kind = {"name": "gpu_8x_a100_80gb_sxm4", "price_cents_per_hour": 1432, "specs": {"gpus": 8}}
    stock = {"instance_type": kind, "regions_with_capacity_available": [{"name": "us-east-1"}]}
    (offer,) = scripted((200, {"data": {kind["name"]: stock}})).offers(8, 50)
    assert (offer.gpu, offer.memory_gb, offer.price_per_hour) == ("A100 80GB SXM4", 80, 14.32)
