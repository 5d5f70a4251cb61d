"""Scores a policy outside of training: for `rlcore evaluate`, `flows.track`, the gate and the monitor."""

from flows.experiment import Experiment
from rlcore import seeds
from rlcore.envs import Inspection
from rlcore.evaluation.episodes import Evaluation, play_policy
from rlcore.policy import Policy
from rlcore.training.settings import inspect_run


def score(policy: Policy, experiment: Experiment, inspection: Inspection) -> Evaluation:
    """Play the episodes on which a run of this experiment gets its final score."""
    return play_policy(policy, inspection, experiment.evaluation, experiment.training.seed)


def score_on_new_episodes(
    policy: Policy, experiment: Experiment, episodes: int, key: int | str, inspection: Inspection | None = None
) -> Evaluation:
    """Play episodes that no run has trained or been scored on. The same `key` gives every policy the same episodes."""
    seed = seeds.key(experiment.training.seed, seeds.Stream.GATE_EPISODES, key)
    inspection = inspection or inspect_run(experiment)
    return play_policy(policy, inspection, experiment.evaluation, seed, seeds.Stream.GATE_EPISODES, episodes)
