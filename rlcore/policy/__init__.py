"""A trained policy, and everything that it needs to act.

This folder is copied into users' MLflow models, so it imports only NumPy and uses only relative imports. The JSON that
it stores is a public format: its keys, and the names of layers, heads and steps, must not change.
"""

from .policy import Policy

__all__ = ["Policy"]
