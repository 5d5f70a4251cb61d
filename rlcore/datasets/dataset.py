"""A data set in memory, and its split into episodes to learn from and episodes to hold out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rlcore.config.dataset import DatasetSettings
from rlcore.envs.fingerprint import Fingerprint
from rlcore.errors import InputError
from rlcore.policy import NUMPY, Arrays, Interface
from rlcore.policy.interface import Units
from rlcore.policy.preprocessing import Preprocessing, past_name

_SHORTEST, _LONGEST, _WINDOWS = 20, 100, 100
"""A stream is cut into windows of between so many rows, as long as leaves about so many windows."""


class Episodes(NamedTuple):
    """Each array has an entry for each episode, in the order of the rows."""

    starts: np.ndarray
    lengths: np.ndarray
    returns: np.ndarray
    terminated: np.ndarray

    def take(self, which: np.ndarray) -> "Episodes":
        return Episodes._make(each[which] for each in self)


@dataclass(frozen=True)
class Dataset:
    """Rows in the order in which they happened, in the agent's units. Each observation is stored once.

    A step is a row whose action and reward are known, and which is terminal or leads to the next row.
    """

    interface: Interface
    states: Arrays
    masks: Arrays
    actions: Arrays
    reward: np.ndarray
    terminated: np.ndarray
    is_observed: np.ndarray
    """Whether the row's observation is whole. Empty cells hold 0."""
    is_step: np.ndarray
    age: np.ndarray
    """How many rows before this one lead up to it without a break."""
    episodes: Episodes
    fingerprint: Fingerprint
    """The hash of each file."""
    is_complete: np.ndarray
    """Whether the row has its observation, its action and its reward, even if no next row follows."""
    episode_times: np.ndarray | None = None
    """When each episode began, if that is known."""
    propensity: np.ndarray | None = None
    left_out: Mapping[str, int] = field(default_factory=dict)
    """How many rows are no steps, by the reason."""

    @property
    def steps(self) -> int:
        return int(np.count_nonzero(self.is_step))

    @property
    def left_out_note(self) -> str | None:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())
        count = sum(self.left_out.values())
        return f"Left out {count:,} of the log's {count + self.steps:,} rows: {reasons}." if count else None

    def frames(self, rows: np.ndarray, preprocessing: Preprocessing) -> dict[str, np.ndarray]:
        """The observations in these rows, with the past frames that `preprocessing` needs. Call `resized` first."""
        return {
            past_name(name, back): values[rows - np.minimum(self.age[rows], back) if back else rows]
            for name, values in self.states.items()
            for back in range(preprocessing.frames[name] + 1)
        }

    def resized(self, preprocessing: Preprocessing) -> "Dataset":
        """With the frames that a replay buffer would store in place of the observations."""
        frames = preprocessing.next_frames(NUMPY, None, self.states)
        return replace(self, states={name: frames[name] for name in self.states})

    def in_units(self, units: Units) -> "Dataset":
        """With the observations shifted and scaled as another policy holds them."""
        if units == self.interface.units:
            return self
        interface, values = self.interface.with_units(units), self.interface.environment_states(self.states)
        states = {name: interface.convert_state(NUMPY, name, value) for name, value in values.items()}
        return replace(self, interface=interface, states=states)

    def split(self, settings: DatasetSettings) -> tuple[np.ndarray, Episodes]:
        """The rows of the steps to learn from, and the held-out episodes.

        When newer episodes are added, none moves from the first to the second. So a retrained policy has not seen them.
        """
        index = np.arange(count := len(self.episodes.starts))
        # Multiples of the golden ratio spread evenly over 0 to 1, and fall in with no cycle of the log.
        place, times = (index + 1) * 0.618033988749895 % 1, self.episode_times
        # If many episodes begin at one time, the column counts the steps of each, and says nothing about their order.
        if times is not None and np.unique(times, return_counts=True)[1].max() <= max(count / 5, 1):
            place[np.argsort(times, kind="stable")] = index[::-1] / count
        shares = 1 + (settings.split == "validation")
        is_learned = place >= shares * settings.held_out
        is_held_out = ~is_learned & (place >= (shares - 1) * settings.held_out)
        sizes = np.diff(self.episodes.starts[1:], prepend=0, append=len(self.is_step))
        steps = np.flatnonzero(self.is_step & np.repeat(is_learned, sizes))
        if not len(steps):
            raise InputError(f"The data set has {self.steps:,} steps, and none is left after dataset.held_out.")
        return steps, self.episodes.take(is_held_out)


def ages(is_first: np.ndarray) -> np.ndarray:
    """For each row, its distance from the latest one that `is_first`."""
    index = np.arange(len(is_first), dtype=np.int32)
    return index - np.maximum.accumulate(index * is_first)


def find_episodes(
    is_first: np.ndarray, reward: np.ndarray, terminated: np.ndarray, window: int | None = None, is_stream: bool = False
) -> Episodes:
    """`reward` is NaN where it is unknown. Inside an episode, the mean of its other rewards counts for that row.

    With a `window`, or in a stream, episodes are cut into pieces of equal length, and the rest of each is not listed.
    """
    starts = np.flatnonzero(is_first)
    if window is None and is_stream:
        usual = int(np.median(np.diff(starts, append=len(reward))))
        window = min(_LONGEST, usual, max(_SHORTEST, len(reward) // _WINDOWS))
    if window:
        starts = np.flatnonzero(ages(is_first) % window == 0)
    is_known = ~np.isnan(reward)
    last = np.maximum.reduceat(np.arange(len(reward), dtype=np.int32) * is_known, starts)
    known = np.add.reduceat(is_known, starts, dtype=np.int32)
    lengths = last - starts + 1
    returns = np.add.reduceat(np.nan_to_num(reward), starts, dtype=float) * (lengths / np.maximum(known, 1))
    episodes = Episodes(starts, lengths, returns, terminated[last])
    episodes = episodes.take((known > 0) & ((lengths == (window or lengths)) | episodes.terminated))
    if not len(episodes.starts):
        raise InputError(f"dataset.episode_steps is {window}, and no episode is that long.")
    return episodes
