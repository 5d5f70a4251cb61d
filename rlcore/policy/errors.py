"""The errors that rlcore raises on purpose. They are defined here so that a copy of this folder has them too."""


class RlcoreError(Exception):
    """An error whose message is written for the user."""


class InputError(RlcoreError, ValueError):
    """A setting, argument, environment or file cannot be used. Nothing was changed."""


class CheckpointError(InputError):
    """A saved folder is missing, damaged, too new, or made for other states and actions."""


class TrainingError(RlcoreError, RuntimeError):
    """A run cannot go on: a value is not finite, a mask is empty, or a worker was lost."""


class RlcoreWarning(UserWarning):
    """An environment has a quirk that rlcore works around."""
