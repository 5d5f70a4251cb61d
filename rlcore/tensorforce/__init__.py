"""Tensorforce's API and agent files, implemented on rlcore. TensorFlow is imported only to create an agent."""

from rlcore.errors import InputError as TensorforceError
from rlcore.tensorforce.agents import Agent
from rlcore.tensorforce.conversion import Conversion, convert
from rlcore.tensorforce.environments import Environment, OpenAIGym
from rlcore.tensorforce.execution import Runner

__all__ = ["Agent", "Conversion", "Environment", "OpenAIGym", "Runner", "TensorforceError", "convert"]
