"""Target networks: slowly changing copies of weights, from which bootstrap targets are computed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from rlcore.backend.tensorflow import tf
from rlcore.ops.hyperparameters import Hyperparameters
from rlcore.policy import Array, Arrays
from rlcore.policy.modules import Weight


@dataclass(frozen=True)
class TargetNetwork:
    """Keeps a copy of each `online` weight in the state, under `path`."""

    online: Mapping[str, Weight]
    path: str = "target"

    @property
    def weights(self) -> dict[str, Weight]:
        copies = {f"{self.path}/{name}": replace(weight, copy_of=name) for name, weight in self.online.items()}
        return copies | {f"{self.path}/age": Weight(())}

    def params(self, state: Arrays) -> dict[str, Array]:
        """The state with the copies in place of the online weights. A network run on it is the target network."""
        return {**state, **{name: state[f"{self.path}/{name}"] for name in self.online}}

    def update(self, state: Arrays, hyper: Hyperparameters) -> dict[str, Array]:
        """Every `target_sync_frequency` calls, target = (1 - tau) * target + tau * online.

        tau is `target_update_weight`: 1 copies the weights, and less is Polyak averaging.
        """
        steps = state[f"{self.path}/age"] + 1
        is_due = steps >= hyper.target_sync_frequency
        tau = tf.where(is_due, hyper.target_update_weight, 0.0)
        updated = {f"{self.path}/{n}": (1 - tau) * state[f"{self.path}/{n}"] + tau * state[n] for n in self.online}
        return {**state, **updated, f"{self.path}/age": tf.where(is_due, 0.0, steps)}
