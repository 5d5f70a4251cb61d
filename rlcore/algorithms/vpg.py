"""The vanilla policy gradient, or REINFORCE (Williams, 1992).

A few whole episodes give one gradient step up (return - baseline) * log-probability. The baseline is a learned
state value, or 0.
"""

from rlcore.algorithms.policy_gradient import PolicyGradient
from rlcore.config.on_policy import VPGSettings
from rlcore.policy.interface import Interface


class VPG(PolicyGradient):
    settings: VPGSettings

    def __init__(self, settings: VPGSettings, interface: Interface) -> None:
        super().__init__(settings, interface, critic=settings.baseline)
