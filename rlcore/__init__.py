"""Reinforcement learning agents on TensorFlow, NumPy and Gymnasium.

Names load on first use, so importing the package is quick and only training and exporting import TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlcore.agent import Agent
    from rlcore.collectors.recorder import Recorder
    from rlcore.errors import CheckpointError, InputError, RlcoreError, RlcoreWarning, TrainingError
    from rlcore.evaluation.checker import check
    from rlcore.evaluation.episodes import evaluate
    from rlcore.evaluation.result import Estimate, Evaluation
    from rlcore.exporting import export
    from rlcore.policy import Policy
    from rlcore.progress import Progress
    from rlcore.trainer import Trainer

__version__ = "0.1.0"

__all__ = [
    "Agent",
    "CheckpointError",
    "Estimate",
    "Evaluation",
    "InputError",
    "Policy",
    "Progress",
    "Recorder",
    "RlcoreError",
    "RlcoreWarning",
    "Trainer",
    "TrainingError",
    "check",
    "evaluate",
    "export",
]

_MODULES = {
    "Agent": "agent",
    "Estimate": "evaluation.result",
    "Evaluation": "evaluation.result",
    "Policy": "policy",
    "Progress": "progress",
    "Recorder": "collectors.recorder",
    "Trainer": "trainer",
    "check": "evaluation.checker",
    "evaluate": "evaluation.episodes",
    "export": "exporting",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'rlcore' has no attribute {name!r}")
    return getattr(import_module(f"rlcore.{_MODULES.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return __all__
