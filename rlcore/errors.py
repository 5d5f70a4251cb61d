"""The errors and the warning that rlcore raises on purpose."""

from rlcore.policy.errors import CheckpointError, InputError, RlcoreError, RlcoreWarning, TrainingError

__all__ = ["CheckpointError", "InputError", "RlcoreError", "RlcoreWarning", "TrainingError"]
