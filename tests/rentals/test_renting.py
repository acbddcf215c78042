"""Renting, stopping and paying for a pod."""

import time

import pytest

from podgate.agent.site import change
from podgate.errors import Blocked
from podgate.ledger.rentals import Rental, Terms, refuse_beyond
from podgate.providers.base import Offer
from podgate.providers.kinds import KINDS
from podgate.rentals import offers
from support.trees import write
from support.workspace import finish, until


@pytest.mark.parametrize("kind", KINDS)
def test_from_offers_to_a_healthy_pod_and_back(cloud, kind):
    lab = cloud(kind)
    podgate, before = lab.podgate, (lab.podgate.root / "podgate.yaml").read_text()
    theirs, lab.provider.boot_polls = lab.provider.add_foreign("podgate-0123456789ab-box"), 2
    listed = podgate("offers", "--gpu", "h100")["offers"]
    prices = [offer["price_per_hour"] for offer in listed]
    assert (prices == sorted(prices), {offer["provider"] for offer in listed}, len(listed) > 1) == (
        True,
        {kind},
        True,
    )

    waiting = podgate("rent", "box", "--gpu", "H100", "--max-price", 4, expect=3)
    shown = podgate.text("show", waiting["run"]).out
    assert all(words in shown for words in ("cap of $4.00", f"{prices[1]:.2f}", "after 30 minutes"))
    assert ("ONLY WARNS" in shown, "stops itself" in shown) == (kind == "lambda", kind != "lambda")
    assert lab.provider.created == 0
    rented = podgate("approve", waiting["run"], "--by", "ada")

    assert rented["pods"]["box"]["healthy"] and podgate("health")["pods"]["box"]["healthy"]
    assert (
        podgate("costs")["per_hour_now"]
        == podgate("tracks")["per_hour_now"]
        == podgate("status")["per_hour_now"]
        == pytest.approx(prices[0], abs=0.01)
    )
    assert podgate("pods", "add", "box", "ssh root@203.0.113.7", expect=2).codes == ["pod.exists"]
    seen = podgate.lab().fleet
    fix = change(seen.site(seen.pod("box")), "--venv FOLDER")
    assert fix == f"`providers.{kind}.pod.venv` in podgate.yaml"
    assert (podgate.root / "podgate.yaml").read_text() == before
    assert podgate("pods", "remove", "box", expect=2).codes == ["call.invalid"]
    assert podgate("doctor")["providers"][kind] | {"offers": 0} == {
        "ok": True,
        "offers": 0,
        "own": 1,
        "others": 1,
    }

    assert podgate.text("ssh", "box", "--", "exit 7").status == 7

    write(lab.machine.workspace, {"notes.txt": "mine"})
    lab.approved("release", "box")
    assert (lab.reconcile(), list(lab.provider.machines)) == ([], [theirs])
    assert [file.read_text() for file in lab.archived("notes.txt")] == ["mine"]
    spent = podgate("costs")
    assert (spent["per_hour_now"], list(spent["pods"]), list(podgate("pods", "list")["pods"])) == (
        0,
        ["box"],
        ["home"],
    )
    assert 0 < spent["total"] < prices[0] * 600 / 3600
    assert podgate("costs", "--since", "2999-01-01")["total"] == 0


@pytest.mark.parametrize("kind", KINDS)
def test_each_refusal_names_its_cause(cloud, kind):
    lab = cloud(kind)
    rent = ("rent", "box", "--gpu")
    assert "H100" in lab.podgate(*rent, "H1000", expect=2)["findings"][0]["fix"].upper()
    assert (
        "over the cap of $0.01"
        in lab.podgate(*rent, "H100", "--max-price", 0.01, expect=1).errors["rent.no_capacity"]
    )
    assert lab.podgate(*rent, "H100", "--idle", "30", expect=2).codes == ["config.invalid"]
    assert lab.podgate("rent", "home", "--gpu", "H100", expect=2).codes == ["pod.exists"]

    waiting, lab.provider.balance = lab.podgate(*rent, "H100", expect=3), False
    assert list(lab.podgate("approve", waiting["run"], "--by", "ada", expect=1).errors) == [
        "provider.balance"
    ]
    lab.provider.balance = True
    waiting, lab.provider.capacity = lab.podgate(*rent, "H100", expect=3), 0
    assert list(lab.podgate("approve", waiting["run"], "--by", "ada", expect=1).errors) == [
        "rent.no_capacity"
    ]

    variable = KINDS[kind].key_variable
    lab.podgate.env[variable] = "not-the-key"
    for reply in (lab.podgate("offers", expect=1), lab.podgate("doctor", expect=1)):
        assert (reply.codes, variable in reply.out, "not-the-key" in reply.out + reply.err) == (
            ["provider.key"],
            True,
            False,
        )
    assert (lab.provider.created, lab.podgate("costs")["total"]) == (0, 0)


@pytest.mark.parametrize("trouble", ["sold out", "dearer", "broken"])
def test_an_offer_that_fails_gives_way_to_the_next_within_the_cap(cloud, trouble):
    lab = cloud()
    first, second = lab.podgate("offers", "--gpu", "H100")["offers"]
    if trouble == "sold out":
        lab.provider.sold_out = {first["id"]}
    lab.provider.surcharge, lab.provider.broken_boots = 5 * (trouble == "dearer"), int(trouble == "broken")
    rented = lab.rent("box", "--max-price", 4)
    assert (lab.machine.offer, rented.codes) == (second["id"], ["rent.passed_over"])


def test_no_offer_over_the_cap_is_taken(cloud):
    lab = cloud()
    first, second = lab.podgate("offers", "--gpu", "H100")["offers"]
    lab.provider.sold_out = {first["id"]}
    refused = lab.rent("box", "--max-price", second["price_per_hour"] - 0.01, expect=1)
    assert (list(refused.errors), lab.provider.created) == (["rent.no_capacity"], 0)


def test_a_new_host_key_is_trusted_only_after_podgates_own_restart(cloud):
    lab = cloud()
    lab.rent()
    write(lab.machine.workspace, {"kept": "1"})
    port, running = lab.machine.pod.port, lab.podgate("costs")["per_hour_now"]
    lab.podgate("pods", "stop", "box")
    assert (lab.machine.state, 0 < lab.podgate("costs")["per_hour_now"] < running / 10) == ("stopped", True)
    assert list(lab.podgate("health")["pods"]) == ["home"]
    assert lab.podgate("health", "--pods", "box", expect=1).codes == ["pod.stopped"]
    assert "[pod.stopped]" in lab.podgate.text("ssh", "box", "--", "true").err
    assert list(lab.podgate("release", "box", expect=1).errors) == ["pod.stopped", "release.unseen"]

    lab.podgate("pods", "start", "box")
    assert (lab.machine.pod.port != port, lab.podgate("health")["pods"]["box"]["healthy"]) == (True, True)
    assert (lab.machine.workspace / "kept").exists()

    lab.provider.restart(lab.machine.id)
    assert lab.podgate("health", expect=1).codes == ["pod.host_key"]
    lab.podgate("pods", "trust", "box")
    lab.podgate("health")


def test_a_pod_that_is_deleted_in_the_console_is_noticed(cloud):
    lab = cloud()
    lab.rent()
    lab.provider.delete(lab.machine.id)
    assert (lab.reconcile(), lab.reconcile(), lab.podgate("costs")["per_hour_now"]) == (["pod.gone"], [], 0)
    lab.rent()
    lab.provider.delete(lab.machine.id)
    assert lab.podgate("health", expect=1).codes == ["pod.gone"]


def test_a_cancel_while_it_boots_leaves_no_machine(cloud):
    lab = cloud()
    lab.provider.boot_polls, waiting = 10**9, lab.podgate("rent", "box", "--gpu", "H100", expect=3)
    approving = lab.podgate.spawn("approve", waiting["run"], "--by", "ada", "--json")
    runs = lab.podgate.lab().ledger.runs
    until(lambda: "booting at runpod" in str(runs.get(waiting["run"]).progress))
    lab.podgate("cancel", waiting["run"])
    assert (finish(approving)["status"], lab.own) == ("cancelled", [])


def test_a_yes_to_terminate_is_not_believed(cloud):
    lab = cloud()
    lab.rent()
    lab.at("terminate", *["lie"] * 1000)
    assert list(lab.approved("release", "box", expect=1).errors) == ["rent.billing"]
    assert lab.podgate("costs")["per_hour_now"] > 0
    lab.at("terminate")
    assert (lab.reconcile(), lab.own, lab.podgate("costs")["per_hour_now"]) == ([], [], 0)


def test_a_machine_that_is_made_after_it_was_written_off_is_ended(cloud):
    lab = cloud()
    lab.at("create", "late")
    lab.rent()
    kept = lab.machine.id
    lab.provider.catch_up()
    assert len(lab.own) == 2
    assert (lab.reconcile(), lab.machine.id, lab.podgate("health")["pods"]["box"]["healthy"]) == (
        [],
        kept,
        True,
    )


def test_a_pod_that_a_key_could_not_see_for_a_while_is_taken_back_and_never_ended(cloud):
    lab = cloud()
    lab.rent()
    hidden = lab.provider.machines.pop(lab.machine.id)
    assert lab.reconcile() == ["pod.gone"]
    lab.provider.machines[hidden.id] = hidden
    assert (lab.reconcile(), lab.machine.state, lab.podgate("health")["pods"]["box"]["healthy"]) == (
        [],
        "running",
        True,
    )


def test_of_two_that_are_approved_at_once_the_budget_takes_one(cloud):
    lab = cloud(budget={"per_hour": 4})
    gates = [lab.podgate("rent", name, "--gpu", "H100", expect=3)["run"] for name in "ab"]
    racers = [lab.podgate.spawn("approve", gate, "--by", "ada", "--json") for gate in gates]
    won, lost = sorted(map(finish, racers), key=lambda reply: reply.status)
    assert (won["status"], list(lost.errors), lab.provider.created) == ("done", ["budget.exceeded"], 1)
    assert list(lab.podgate("rent", "c", "--gpu", "H100", expect=1).errors) == ["budget.exceeded"]


def test_people_are_told_at_four_fifths_of_the_months_budget(cloud):
    lab = cloud(budget={"per_month": 10})
    lab.rent()
    ledger, (rental,), now = lab.podgate.lab().ledger, lab.rentals, time.time()
    for dollars, told in ((7.5, []), (8.5, ["budget.near"])):
        ledger.rentals.change(rental.token, rates=[(now - 1, 3600 * dollars), (now, rental.rate)])
        assert lab.reconcile() == told


def rental(run, rates, max_cost=None, state="running"):
    terms = Terms(
        gpu=[],
        gpus=1,
        max_price=9,
        providers=[],
        spot=False,
        disk_gb=10,
        idle_seconds=0,
        archive=None,
        max_cost=max_cost,
    )
    offer = Offer(
        provider="vast", id="1", gpu="H100", gpus=1, memory_gb=80, price_per_hour=2, stopped_per_hour=0.1
    )
    return Rental(
        token=run,
        pod=run,
        run_id=run,
        approved_by="a",
        terms=terms,
        offer=offer,
        price_per_hour=2,
        rates=rates,
        state=state,
    )


def test_a_cost_is_each_rate_for_its_time():
    stopped_then_gone = rental("a", [(0, 2), (3600, 0.1), (39600, 0)], state="gone")
    assert (stopped_then_gone.cost(), stopped_then_gone.cost(since=1800)) == pytest.approx((3, 2))


def test_a_training_counts_against_the_month_with_its_greatest_cost():
    running = [rental("a", [(time.time(), 2)], max_cost=60)]
    refuse_beyond(running, "b", 2, 39, None, 100)
    refuse_beyond(running, "a", 2, 60, None, 61)
    with pytest.raises(Blocked, match="budget of \\$100"):
        refuse_beyond(running, "b", 2, 41, None, 100)


@pytest.mark.parametrize(
    ("name", "wanted", "matches"),
    [
        ("NVIDIA H100 80GB HBM3", "h100", True),
        ("RTX_4090", "RTX4090", True),
        ("NVIDIA A100-SXM4-80GB", "A100 SXM4", True),
        ("NVIDIA A100 80GB PCIe", "A10", False),
        ("L40S", "L4", False),
        ("GH200", "H200", False),
    ],
)
def test_a_gpu_is_named_by_whole_words(name, wanted, matches):
    assert offers.is_called(name, wanted) is matches


def test_a_listed_pod_is_removed_with_the_files_comments_kept(direct):
    (direct.root / "podgate.yaml").write_text(
        "# Ours\npods:\n  a: {host: 203.0.113.7}\n  b: {host: 203.0.113.8}\n"
    )
    direct("pods", "remove", "a")
    assert (direct.root / "podgate.yaml").read_text() == "# Ours\npods:\n  b: {host: 203.0.113.8}\n"
