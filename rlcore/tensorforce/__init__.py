"""Tensorforce's names, arguments and agent files, mapped onto rlcore. Only creating an agent imports TensorFlow."""

from rlcore.errors import InputError as TensorforceError
from rlcore.tensorforce.agents import Agent
from rlcore.tensorforce.conversion import Conversion, convert
from rlcore.tensorforce.environments import Environment, OpenAIGym
from rlcore.tensorforce.execution import Runner

__all__ = ["Agent", "Conversion", "Environment", "OpenAIGym", "Runner", "TensorforceError", "convert"]
