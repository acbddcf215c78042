from hypothesis import given
from hypothesis import strategies as st

from podgate.agent import protocol
from podgate.errors import PodLost
from podgate.fleet.wire import Wire
from support.seeded import seeded

MARKER = b"<marker>"
FRAMES = st.lists(st.tuples(st.sampled_from(protocol.REPLIES), st.binary(max_size=20) | st.just(MARKER)))


class Pieces:
    """A channel that gives its bytes a few at a time."""

    def __init__(self, data, size):
        self._pieces = (data[at : at + size] for at in range(0, len(data), size))

    def receive(self):
        return next(self._pieces, b"")

    def complaint(self):
        return ""

    def abort(self):
        pass


def received(data, size):
    """The frames up to the loss of the pod, which is the only way for this to end."""
    wire, frames = Wire(Pieces(data, size), "pod1", 600, bytearray()), []
    try:
        wire.skip_to(MARKER)
        while True:
            frames.append(wire.receive())
    except PodLost:
        return frames


def sent(frames):
    return b"".join(protocol.frame(*frame) for frame in frames)


@seeded()
@given(
    FRAMES, st.sampled_from([b"", b"R\0\0\0\0", MARKER[:-1], b"motd" * 1025]), st.integers(1, 40), st.data()
)
def test_only_whole_frames_arrive_wherever_the_stream_is_split_or_cut(frames, banner, size, data):
    stream = sent(frames)
    assert received(banner + MARKER + stream, size) == frames
    cut = data.draw(st.integers(0, len(stream)))
    whole = [frame for n, frame in enumerate(frames, 1) if len(sent(frames[:n])) <= cut]
    assert received(banner + MARKER + stream[:cut], size) == whole


@seeded()
@given(FRAMES, st.binary(max_size=30), st.integers(1, 40))
def test_noise_is_never_more_than_it_spells(frames, noise, size):
    found = received(MARKER + sent(frames) + noise, size)
    assert found[: len(frames)] == frames
    assert noise.startswith(sent(found[len(frames) :]))
    assert {kind for kind, _ in found} <= set(protocol.REPLIES)
