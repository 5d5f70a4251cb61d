"""Pure maths on TensorFlow. The rest of rlcore takes `tf` from here, where it is imported quietly."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf

__all__ = ["tf"]
