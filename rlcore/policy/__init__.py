"""A trained policy and all that it needs to act.

This folder needs NumPy only and uses relative imports only, so that a copy of it can travel with a model.
"""

from .policy import Policy

__all__ = ["Policy"]
