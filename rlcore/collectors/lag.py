"""Collects rollouts ahead of the learner, for `agent.policy_lag`."""

from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from itertools import count

import numpy as np

from rlcore.collectors.base import Collector, Rollout
from rlcore.collectors.host import HostCollector
from rlcore.memory.batch import from_arrays, to_arrays
from rlcore.ops import Hyperparameters, State
from rlcore.policy.arrays import prefixed, under


class LaggingPolicy(Collector):
    """Rollout n is begun before update n - `lag`, with the weights and hyperparameters of that moment.

    So copies in workers keep stepping during an update, and a quick one may run up to `lag` rollouts ahead of a slow
    one. As the lag is fixed, the transitions do not depend on any timing. Nothing is collected beyond `rollouts`.
    """

    def __init__(self, inner: HostCollector, lag: int, rollouts: int) -> None:
        self._inner, self._lag, self._rollouts = inner, lag, rollouts
        self._begun: deque[Callable[[], Rollout]] = deque()

    def collect(self, state: State, hyper: Hyperparameters, index: int) -> Rollout:
        for ahead in range(index + len(self._begun), min(index + self._lag + 1, self._rollouts)):
            self._begun.append(self._inner.start(state, hyper, ahead))
        return self._begun.popleft()()

    def state_dict(self) -> dict[str, np.ndarray]:
        arrays: dict[str, np.ndarray] = {}
        for number, finish in enumerate(list(self._begun)):
            rollout = finish()
            assert rollout.batch is not None
            self._begun[number] = partial(Rollout, *rollout)
            arrays |= prefixed(**{f"ahead/{number}": to_arrays(rollout.batch) | prefixed(metrics=rollout.metrics)})
        return self._inner.state_dict() | arrays

    def load_state_dict(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._inner.load_state_dict(arrays)
        for number in count():
            if not (saved := under(f"ahead/{number}/", arrays)):
                break
            batch = from_arrays(saved)
            self._begun.append(partial(Rollout, batch, batch.valid.size, under("metrics/", saved), {}))

    def discard_rollout(self) -> None:
        self._begun.clear()
        self._inner.discard_rollout()

    def close(self) -> None:
        self._inner.close()
