"""The cache through which agents of one process share compiled code."""

import json
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from rlcore.ops import tf
from rlcore.policy.interface import Interface
from rlcore.training.build import Learner

MAX_PROGRAMS = 8
_programs: OrderedDict[Hashable, Any] = OrderedDict()


def uses_xla(learner: Learner) -> bool:
    """On a CPU, the gradients of convolutions are many times slower inside XLA's loops than in TensorFlow's own."""
    return not (learner.algorithm.actor.convolves and "CPU" in tf.identity(0.0).device)


def shared_program(learner: Learner, interface: Interface, extra: Any, build: Callable[[], Any]) -> Any:
    """`build()`, or what it gave for an agent that differs in its seed and runtime values only."""
    settings = json.dumps([learner.algorithm.settings.structure(), interface.to_json(), learner.count, learner.padded])
    key: Any = type(learner.algorithm), settings, uses_xla(learner), extra
    _programs[key] = _programs.pop(key, None) or build()
    if len(_programs) > MAX_PROGRAMS:
        _programs.popitem(last=False)
    return _programs[key]
