"""The algorithms, one in each file."""

from rlcore.algorithms.base import Algorithm
from rlcore.algorithms.ppo import PPO

ALGORITHMS: dict[str, type[Algorithm]] = {"ppo": PPO}
