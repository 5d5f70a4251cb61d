"""A trained policy, and everything that it needs to act.

This folder is copied into users' MLflow models, so it imports only NumPy and uses only relative imports. The JSON that
it stores is a public format: its keys, and the names of layers, heads and steps, must not change.
"""

from .arrays import NUMPY, Array, Arrays, NumpyRandom
from .interface import Interface
from .modules import ForwardPass
from .policy import Policy
from .specs import Spec, Specs
from .storage import Folder

__all__ = ["NUMPY", "Array", "Arrays", "Folder", "ForwardPass", "Interface", "NumpyRandom", "Policy", "Spec", "Specs"]
