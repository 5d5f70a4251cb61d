"""Proximal policy optimisation (Schulman et al., 2017).

Each rollout is learned from in several epochs of minibatches. The objective is advantage * ratio, where the ratio
of the new probability to the old is clipped, so that those epochs gain nothing by moving the policy far.
"""

from rlcore.algorithms.policy_gradient import PolicyGradient
from rlcore.config.on_policy import PPOSettings


class PPO(PolicyGradient):
    settings: PPOSettings
