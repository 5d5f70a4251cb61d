"""TensorFlow, imported without its start-up messages and without Keras."""

from rlcore.backend.setup import deferring_keras, quiet_tensorflow

with quiet_tensorflow(), deferring_keras():
    import tensorflow as tf

__all__ = ["tf"]
