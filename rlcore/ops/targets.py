"""Target networks: copies of weights that trail behind them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from rlcore.ops import tf
from rlcore.policy.arrays import Array, Arrays
from rlcore.policy.modules import Weight

_AGE = "target/age"


@dataclass(frozen=True)
class Target:
    """Keeps a copy of each weight in `followed` under `target/`."""

    followed: Mapping[str, Weight]

    @property
    def weights(self) -> dict[str, Weight]:
        copies = {f"target/{name}": replace(weight, copy_of=name) for name, weight in self.followed.items()}
        return copies | {_AGE: Weight(())}

    def params(self, state: Arrays) -> dict[str, Array]:
        """The state, with the copies in place of their originals."""
        return {**state, **{name: state[f"target/{name}"] for name in self.followed}}

    def follow(self, state: Arrays, hyper: Arrays) -> dict[str, Array]:
        """Count a gradient step. Every `target_sync_frequency`, copy += target_update_weight * (original - copy)."""
        due = state[_AGE] + 1 >= hyper["target_sync_frequency"]
        share = tf.where(due, hyper["target_update_weight"], 0.0)
        moved = {f"target/{n}": (1 - share) * state[f"target/{n}"] + share * state[n] for n in self.followed}
        return {**state, **moved, _AGE: tf.where(due, 0.0, state[_AGE] + 1)}
