"""Derives all random numbers from (seed, stream, counters), so that checkpoints need not save generator states."""

import hashlib
from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """What the random numbers are used for. Changing a value would change the results of saved runs."""

    TRAINING_EPISODES = 0
    SELECTION_EPISODES = 1
    SCORED_EPISODES = 2
    GATE_EPISODES = 3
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
    """A 63-bit hash of the arguments, for use as a seed."""
    text = "/".join(map(str, (seed, stream.value, *counters)))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little") >> 1


def generator(seed: int, stream: Stream, *counters: int | str) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(key(seed, stream, *counters)))


def episode_seed(seed: int, stream: Stream, *counters: int) -> int:
    """A seed below 2**31 for `reset`. Its two lowest bits are the stream, so episode streams never share a seed."""
    return key(seed, stream, *counters) % 2**29 * 4 + stream.value
