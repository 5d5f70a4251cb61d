"""Formulas as pure TensorFlow functions, and here the types that every algorithm uses.

Take `tf` from here, so that TensorFlow is configured before it is imported.
"""

from rlcore.backend.tensorflow import tf
from rlcore.ops.hyperparameters import Hyperparameters
from rlcore.ops.loops import Metrics
from rlcore.ops.optimizers import Optimizer, State
from rlcore.ops.random import TensorRandom
from rlcore.ops.targets import TargetNetwork

__all__ = ["Hyperparameters", "Metrics", "Optimizer", "State", "TargetNetwork", "TensorRandom", "tf"]
