"""Advantage actor-critic, the synchronous form of A3C (Mnih et al., 2016).

Each short rollout gives one gradient step up advantage * log-probability. The critic's value stands in for all
that lies beyond the rollout.
"""

from rlcore.algorithms.policy_gradient import PolicyGradient
from rlcore.config.on_policy import A2CSettings


class A2C(PolicyGradient):
    settings: A2CSettings
