"""Lets agents in one process share compiled functions, so that another seed or learning rate compiles nothing."""

import json
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from rlcore.algorithms.base import Algorithm
from rlcore.ops import tf

T = TypeVar("T")
MAX_PROGRAMS = 8
_programs: OrderedDict[Hashable, Any] = OrderedDict()


def uses_xla(algorithm: Algorithm) -> bool:
    """On a CPU, the gradients of convolutions are many times slower inside XLA's loops than in TensorFlow's own."""
    return not (algorithm.actor.convolves and "CPU" in tf.identity(0.0).device)


def shared_program(algorithm: Algorithm, key: Any, build: Callable[[], T]) -> T:
    """`build()`, or its cached result for the same `key` and an agent that differs only in seed and hyperparameters.

    A key of None stands for a program that cannot be shared.
    """
    if key is None:
        return build()
    key = _with_agent(algorithm, key)
    _programs[key] = _programs.pop(key, None) or build()
    if len(_programs) > MAX_PROGRAMS:
        _programs.popitem(last=False)
    return _programs[key]


def identity_of(algorithm: Algorithm, key: Any) -> str | None:
    """The same key as text that holds in other processes. None if the agent has code of the user's."""
    if key is None or algorithm.settings.code or "keras" in algorithm.actor.definition["network"]:
        return None
    return repr(_with_agent(algorithm, key))


def _with_agent(algorithm: Algorithm, key: Any) -> tuple[Any, ...]:
    settings = algorithm.settings
    # A user's algorithm might read a hyperparameter from `settings`, which compiles its value into the program.
    constants = repr(settings.runtime_values()) if ":" in settings.type else None
    structure = json.dumps([settings.structure(), constants, algorithm.interface.to_json()])
    return type(algorithm), structure, uses_xla(algorithm), key
