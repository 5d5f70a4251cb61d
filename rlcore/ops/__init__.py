"""Formulas as pure TensorFlow functions. Take `tf` from here, where it is imported quietly."""

from rlcore.backend.tensorflow import tf

__all__ = ["tf"]
