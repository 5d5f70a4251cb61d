"""Quick settings for each agent type, and the few views of a trainer's inside that tests need.

An algorithm joins the tests of `tests/training` with a line in `AGENTS`.
"""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import environments
import numpy as np
import pytest
import tensor_environments
from environments import ALL_ACTION_TYPES

import rlcore
from rlcore.config.resolve import merge
from rlcore.ops import tf
from rlcore.policy.arrays import NUMPY
from rlcore.policy.modules import Pass

COUNT, ROLLOUT_STEPS = 5, 13
ROLLOUT = COUNT * ROLLOUT_STEPS
"""One step more than a minibatch holds, and no multiple of a sequence, so that all tests meet padding."""

SMALL = {
    "rollout_steps": ROLLOUT_STEPS,
    "batch_size": 64,
    "normalize_observations": False,
    "normalize_rewards": False,
    "network": {"hidden": [16], "recurrent_size": 16, "sequence_length": 4},
}
NORMALIZED = {"normalize_observations": True, "normalize_rewards": True}
DRIVERS = {"host": environments, "compiled": tensor_environments}
"""Each driver, with the module whose environments it runs."""


RICH = ("host", "lstm"), ("compiled", None)
"""The pairs of a driver and a recurrent layer with which every agent trains on `Rich`."""
ALL_PAIRS = *RICH, ("host", None), ("compiled", "gru")


def critic_value(algorithm, p, inputs):
    return algorithm.critic.apply(p, inputs)


@dataclass(frozen=True)
class Agent:
    settings: dict
    """What, on top of `SMALL`, learns a probe in `steps`."""
    action_types: tuple[str, ...]
    value: Callable | None
    """From the algorithm, a pass and preprocessed states to the value of acting well there. None if it has none."""
    steps: int = 10_000
    needs_bounds: bool = False
    """Float actions must have finite bounds."""
    thorough: bool = False
    """Also run the cases that cost a compile each and test the learner more than the algorithm."""


AGENTS = {
    "ppo": Agent({"learning_rate": 1e-2, "epochs": 4}, ALL_ACTION_TYPES, critic_value, thorough=True),
}


def cases(*pairs, extra=(), where=lambda agent: True):
    """Parametrises `agent, driver, recurrent` over `pairs` of the last two, and `extra` ones if thorough."""
    rows = [(n, *pair) for n, a in AGENTS.items() if where(a) for pair in (*pairs, *(extra if a.thorough else ()))]
    return pytest.mark.parametrize(("agent", "driver", "recurrent"), rows)


def make(environment, agent="ppo", steps=None, *, recurrent=None, section=None, evaluation=None, **options):
    """A small trainer. `section` is the `environment` section, and `options` go to `Trainer`."""
    settings = {
        "agent": merge(SMALL, AGENTS[agent].settings | {"network": {"recurrent": recurrent}}),
        "environment": {"count": COUNT, **(section or {})},
        "evaluation": evaluation or {},
    }
    return rlcore.Trainer(environment, agent, steps or AGENTS[agent].steps, settings=settings, **options)


def make_probe(name, agent="ppo", driver="host", steps=None, *, section=None, **options):
    """A trainer on the probe of this name, with a type of action that the agent takes."""
    kwargs = {"action": "int" if "int" in AGENTS[agent].action_types else "float"}
    section = {"kwargs": kwargs, **(section or {})}
    return make(getattr(DRIVERS[driver], name), agent, steps, driver=driver, section=section, **options)


def make_rich(agent="ppo", driver="host", steps=None, *, section=None, **options):
    """A trainer on every kind of space that the agent takes, with both normalisers on."""
    kwargs = {"types": list(AGENTS[agent].action_types), "bounded": AGENTS[agent].needs_bounds}
    options = {**NORMALIZED, "driver": driver, **options}
    return make(DRIVERS[driver].Rich, agent, steps, section={"kwargs": kwargs, **(section or {})}, **options)


def make_normalized(agent, driver, recurrent, steps, **options):
    """`Rich` for the pairs in `RICH`. It takes twice as long to compile as a probe, which the other pairs get."""
    if (driver, recurrent) in RICH:
        return make_rich(agent, driver, steps, recurrent=recurrent, **options)
    return make_probe("Recall", agent, driver, steps, recurrent=recurrent, **NORMALIZED, **options)


def tensors(trainer):
    """The flat state, where it lies."""
    return trainer._state


def flat_state(trainer):
    return {name: np.asarray(value.numpy()) for name, value in tensors(trainer).items()}


def differences(first, second):
    """The names under which two mappings of arrays are not the same, bit for bit."""
    return sorted(name for name in {*first, *second} if not np.array_equal(first.get(name), second.get(name)))


def state_value(trainer, observation):
    """What the agent thinks that an episode is worth from this observation on."""
    algorithm, params = trainer._learner.algorithm, flat_state(trainer)
    states = {name: value[None] for name, value in trainer.policy().interface.read_states(observation).items()}
    p = Pass(NUMPY, params, (1,), {name: np.zeros((1, *s), np.float32) for name, s in algorithm.internals.items()})
    inputs = algorithm.actor.preprocessing.apply(NUMPY, params, states)
    return AGENTS[trainer.settings.agent.type].value(algorithm, p, inputs).item()


def traces(trainer):
    """How often the program that this trainer runs has been traced, by any trainer."""
    return trainer._driver.program.run.experimental_get_tracing_count()


def share_program(first, second):
    return first._driver.program is second._driver.program


def reports(trainer, steps=None):
    """Train, and return the reports of progress."""
    found = []
    trainer.run(steps, found.append)
    return found


@contextmanager
def uncompiled():
    """Run programs operation by operation. For a rollout or two that is quicker than compiling a new shape."""
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(False)


def recorded_calls(trainer, rollouts, owner, method):
    """Train uncompiled, and return the arguments of each call of a method of `learner` or `algorithm`."""
    target = {"learner": trainer._learner, "algorithm": trainer._learner.algorithm}[owner]
    cls = type(target)
    with uncompiled(), mock.patch.object(cls, method, autospec=True, side_effect=getattr(cls, method)) as spy:
        trainer.run(rollouts * ROLLOUT)
    return [call.args[1:] for call in spy.call_args_list]


def as_numpy(structure):
    return tf.nest.map_structure(np.array, structure)


def recorded_batch(trainer, rollouts):
    """Train, and return what the driver gave the learner as one batch in NumPy."""
    batches = [as_numpy(arguments[1]) for arguments in recorded_calls(trainer, rollouts, "learner", "update")]
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *batches)
