from hypothesis import given
from hypothesis import strategies as st

from podgate.data.sieve import Sieve
from podgate.data.similarity import LeakIndex
from support.data import words
from support.seeded import seeded

WORDS = st.sampled_from(["a", "b", "é", "天", "a_long_word", "a_long_world", "\0"])
TEXTS = st.lists(WORDS | st.just(""), max_size=8).map(" ".join)


@seeded(100)
@given(st.sets(st.tuples(WORDS, WORDS, WORDS)), st.lists(TEXTS, max_size=4))
def test_a_sieve_counts_every_word_and_misses_no_run(runs, texts):
    counted = zip(texts, *Sieve([" ".join(run) for run in runs]).count(texts), strict=True)
    for text, length, hits in counted:
        cut = text.split()
        assert length == len(cut)
        assert hits >= sum(run in runs for run in zip(cut, cut[1:], cut[2:], strict=False))


def test_long_texts_that_leak_get_through_and_most_others_do_not():
    held = [words(n, 14 if n % 2 else 80) for n in range(100)]
    index = LeakIndex(held, 0.6)
    leaking = [f"{words('before', 30)} {request} {words('after', 30)}" for request in held]
    assert all(index.may_leak(leaking))
    assert sum(index.may_leak([words(f"other {n}", 80) for n in range(100)])) < 20
