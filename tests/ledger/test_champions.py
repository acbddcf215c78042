from concurrent.futures import ThreadPoolExecutor

from podgate.ledger.champions import Move, standing
from podgate.ledger.notices import Notice


def move(ledger, number, name, action="promote"):
    run = ledger.runs.begin(action, "t", name)
    return Move(track="t", number=number, run_id=run.id, action=action, model=None, by=name, note="")


def test_of_racing_moves_one_is_made_and_it_can_be_repeated(ledger):
    racing = [move(ledger, 1, f"person {n}") for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(ledger.champions.move, racing))
    assert made.count(True) == 1
    winner = racing[made.index(True)]
    assert ledger.champions.move(winner)
    assert ledger.champions.move(winner.model_copy(update={"number": 2}))
    assert ledger.champions.of(track="t") == [winner]


def test_each_rollback_undoes_one_more_promotion(ledger):
    actions = ["promote", "promote", "rollback", "promote", "rollback", "rollback"]
    history = [move(ledger, n, str(n), action) for n, action in enumerate(actions, 1)]
    tops = [[one.by for one in standing(history[:n])][-1:] for n in range(1, 7)]
    assert tops == [["1"], ["2"], ["1"], ["4"], ["1"], []]


def test_a_notice_has_one_sender_and_is_due_until_it_is_sent(ledger):
    notice, notices = Notice(key="k", block="b", subject="s", body="text"), ledger.notices
    notices.add(notice)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(notices.take, [notice] * 8)).count(True) == 1
    notices.settle(notice, sent=False)
    assert notices.due() == [notice]
    notices.settle(notice, sent=True)
    notices.add(notice)
    assert (notices.due(), notices.take(notice)) == ([], False)


def test_text_that_a_database_dislikes_is_stored(ledger):
    odd = "nul \0, half a character \udcff, a quote '; --"
    run = ledger.runs.begin("train", odd, "one")
    ledger.runs.add_note(run.id, odd, "ada")
    ledger.runs.update(run.id, "done", result={"loss": float("nan"), "text": odd})
    assert ledger.runs.notes(run.id)[0].text == "nul \\x00, half a character \\xff, a quote '; --"
    assert ledger.runs.get(run.id).result == {"loss": None, "text": odd}
