"""Learners own the loop around an algorithm's gradient step."""

from rlcore.algorithms import algorithm_class, require_fit
from rlcore.algorithms.base import OffPolicy, OnPolicy
from rlcore.algorithms.keras_models import with_keras_model
from rlcore.config import Settings
from rlcore.policy.interface import Interface
from rlcore.training.base import Learner
from rlcore.training.off_policy import OffPolicyLearner
from rlcore.training.on_policy import OnPolicyLearner

__all__ = ["Learner", "build_learner"]


def build_learner(settings: Settings, interface: Interface, out_of_step: bool = False) -> Learner:
    """With `out_of_step`, the copies take different numbers of steps between updates."""
    require_fit(settings.agent, interface)
    algorithm = algorithm_class(settings)(with_keras_model(settings, interface.states), interface)
    if isinstance(algorithm, OffPolicy):
        return OffPolicyLearner(algorithm, settings.count, settings.rollout_steps)
    if isinstance(algorithm, OnPolicy):
        return OnPolicyLearner(algorithm, settings.count, out_of_step)
    return Learner(algorithm, settings.count)
