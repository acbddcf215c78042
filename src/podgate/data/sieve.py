"""Look up the runs of three words of many texts at once, as arrays: several times faster than one by one."""

from collections.abc import Sequence

import numpy as np

BITS_A_RUN = 256  # So about one lookup in 256 is a false hit.
MIXER = np.uint64(0x9E3779B97F4A7C15)
FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


class Sieve:
    """A set of runs that may claim one that it does not have, and never misses one that it has."""

    def __init__(self, runs: Sequence[str]) -> None:
        self._width = max(8, (BITS_A_RUN * len(runs)).bit_length())
        self._bits = np.zeros(1 << self._width - 3, np.uint8)
        marks = self._marks(runs)[0][::3]
        np.bitwise_or.at(self._bits, marks >> 3, (1 << (marks & 7)).astype(np.uint8))

    def count(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """For each text: its number of words, and no less than its number of runs that are in the set."""
        marks, words_to_end = self._marks(texts)
        hits = np.flatnonzero(self._bits[marks >> 3] >> (marks & 7) & 1)
        return np.diff(words_to_end, prepend=0), np.diff(np.searchsorted(hits, words_to_end), prepend=0)

    def _marks(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """A bit's number for the run that starts at each word of the texts, and how many words end with each text."""
        encoded = [f"{text} ".encode(errors="replace") for text in texts]
        data = b"".join([b" ", *encoded, bytes(8)])
        spaces = np.flatnonzero(np.frombuffer(data, np.uint8) == ord(" "))
        lengths = np.diff(spaces) - 1
        starts, lengths = spaces[:-1][lengths > 0] + 1, lengths[lengths > 0]
        # A word's first eight bytes stand for it.
        eights = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
        words = eights[starts] & FIRST_BYTES[np.minimum(lengths, 8)]
        mixed = ((words[:-2] * MIXER + words[1:-1]) * MIXER + words[2:]) * MIXER
        marks = (mixed >> np.uint64(64 - self._width)).astype(np.int64)
        return marks, np.searchsorted(starts, np.cumsum(list(map(len, encoded))), "right")
