"""The vanilla policy gradient, or REINFORCE (Williams, 1992).

A few whole episodes give one gradient step up (return - baseline) * log-probability. The baseline is a learned
state value, or 0.
"""

from rlcore.algorithms.policy_gradient import PolicyGradient
from rlcore.config.on_policy import VPGSettings


class VPG(PolicyGradient):
    settings: VPGSettings
