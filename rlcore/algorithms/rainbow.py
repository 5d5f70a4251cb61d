"""Rainbow (Hessel et al., 2018): categorical DQN with every other extension turned on.

`RainbowSettings` turns on double Q-learning, dueling heads, noisy layers in place of epsilon, three-step returns
and prioritised replay. Each can be turned off again, for an ablation.
"""

from rlcore.algorithms.c51 import C51
from rlcore.config.off_policy import RainbowSettings


class Rainbow(C51):
    settings: RainbowSettings
