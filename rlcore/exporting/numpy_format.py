"""The `numpy` format: the folder that `Policy.load` reads."""

from pathlib import Path

from rlcore.exporting.columns import Predict
from rlcore.policy import Policy


def write(policy: Policy, folder: Path) -> None:
    policy.save(folder)


def load(folder: Path) -> Predict:
    return Policy.load(folder).predict
