"""Pure maths on TensorFlow. The rest of rlcore takes `tf` from here, where it is imported quietly."""

from rlcore.quiet import deferring_keras, quiet_tensorflow

with quiet_tensorflow(), deferring_keras():
    import tensorflow as tf

__all__ = ["tf"]
