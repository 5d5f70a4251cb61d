"""Which settings go with a data set, and which need an environment."""

from rlcore.config.offline import IQLSettings
from rlcore.config.run import Settings
from rlcore.errors import InputError

OFFLINE_AGENTS = "iql", "bc"


def require_fitting_source(settings: Settings) -> None:
    """Raise InputError for a setting that would have no effect, or a wrong one, with this source of experience."""
    agent, training, evaluation = settings.agent, settings.training, settings.evaluation
    network = getattr(agent, "network", None)
    if agent.type in OFFLINE_AGENTS and network:
        layers = [layer for each in (network.layers or (), *network.branches.values()) for layer in each]
        if network.recurrent or any(layer.type in ("lstm", "gru") for layer in layers):
            raise InputError(f"agent.network: {agent.type} is not recurrent. Stack past steps in agent.preprocessing")
    if not settings.dataset:
        return
    if agent.type not in ("auto", *OFFLINE_AGENTS):
        raise InputError(
            f"agent.type: {agent.type} must try its actions out, which a dataset does not allow. Use auto, iql or bc"
        )
    unused = {
        "training.demonstrations": training.demonstrations,
        "training.recorder": training.recorder,
        "agent.horizon": isinstance(agent, IQLSettings) and agent.longest_horizon > 1,
        "agent.memory.prioritized": isinstance(agent, IQLSettings) and agent.memory.prioritized,
    }
    if key := next((key for key, is_set in unused.items() if is_set), None):
        raise InputError(f"{key}: this does not apply to learning from a dataset")
    playing = {
        "metrics": settings.metrics,
        "baselines": getattr(settings, "baselines", None),
        "evaluation.validation": evaluation.validation,
        "evaluation.test": evaluation.test,
        "training.patience": training.patience,
    }
    if not settings.has_environment and (key := next((key for key, is_set in playing.items() if is_set), None)):
        raise InputError(f"{key}: this needs an environment to play, beside the dataset")
