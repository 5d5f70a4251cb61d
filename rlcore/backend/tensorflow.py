"""TensorFlow, imported without its start-up messages and without Keras."""

import sys

from rlcore.backend.setup import quiet_tensorflow

# TensorFlow tries to import this module, and with it Keras, which is a third of its import time. A None entry in
# `sys.modules` makes that attempt fail harmlessly, and Keras then loads on first use.
_blocked = {} if "keras" in sys.modules else {"keras.src.optimizers": None}
sys.modules.update(_blocked)  # type: ignore[arg-type]
try:
    with quiet_tensorflow():
        import tensorflow as tf
finally:
    for _name in _blocked:
        del sys.modules[_name]

__all__ = ["tf"]
