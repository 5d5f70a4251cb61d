"""Random numbers as a function of (seed, stream, counters), so that none of them needs saving."""

import hashlib
from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """What the numbers are for. The values are part of what makes a saved run repeatable."""

    TRAINING_EPISODES = 0
    SELECTION_EPISODES = 1
    SCORED_EPISODES = 2
    JUDGED_EPISODES = 3
    WEIGHTS = 4
    ACTING = 5
    LEARNING = 6
    BASELINE = 7
    CLONING = 8
    INDEPENDENT_ACTING = 9
    SEARCH = 10
    PROBE = 11
    BUILDING = 12


def key(seed: int, stream: Stream, *counters: int | str) -> int:
    """63 well-mixed bits."""
    text = "/".join(map(str, (seed, stream.value, *counters)))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little") >> 1


def generator(seed: int, stream: Stream, *counters: int | str) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(key(seed, stream, *counters)))


def episode_seed(seed: int, stream: Stream, *counters: int) -> int:
    """A seed below 2**31 for `reset`. Its last two bits name the stream, so streams never share one."""
    return key(seed, stream, *counters) % 2**29 * 4 + stream.value
