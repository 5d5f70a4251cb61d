"""Quick settings for each agent type, and the few views of a trainer's inside that tests need.

An algorithm joins the tests of `tests/training` with a line in `AGENTS`.
"""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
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
from rlcore.policy.modules import ForwardPass

COUNT, ROLLOUT_STEPS = 5, 13
ROLLOUT = COUNT * ROLLOUT_STEPS
"""One step more than a minibatch holds, and no multiple of a sequence, so that all tests meet padding."""

SMALL = {
    "batch_size": 64,
    "normalize_observations": False,
    "normalize_rewards": False,
    "network": {"hidden": [16], "recurrent_size": 16, "sequence_length": 4},
}
NORMALIZED = {"normalize_observations": True, "normalize_rewards": True}
FRAMES = {"offset": [{"type": "sequence", "length": 2}], "outer/inner/wide": [{"type": "delta", "concatenate": True}]}
"""The preprocessing of `Rich`."""
DRIVERS = {"host": environments, "compiled": tensor_environments}
"""Each driver, with the module whose environments it runs."""


RICH = ("host", "lstm"), ("compiled", None)
"""The pairs of a driver and a recurrent layer with which the thorough agents train on `Rich`.

The others meet each driver and recurrence too, but not every combination, since each costs a compile: the probes under
the compiled driver and under the host driver, with and without an LSTM, and `Rich` in their own loop. A variant has
a GRU in its own loop instead of the last two.
"""
ALL_PAIRS = *RICH, ("host", None), ("compiled", "gru")


def critic_value(algorithm, p, inputs):
    return algorithm.networks.value(p, inputs)


def best_action_value(algorithm, p, inputs):
    return algorithm.actor.distributions(p, inputs, {})["action"].values.max()


def critic_value_of_the_best_action(algorithm, p, inputs):
    critics = algorithm.critics
    return critics.apply(p, critics.torso.apply(p, inputs), algorithm.actor.act(p, inputs, {}))[0].mean()


def value_at_the_peak(algorithm, p, inputs):
    return algorithm.value.apply(p, algorithm.actor.torso.apply(p, inputs))


@dataclass(frozen=True)
class Agent:
    settings: dict | None = None
    """What, on top of `SMALL`, learns a probe in `steps`. None if the agent does not learn."""
    action_types: tuple[str, ...] = ALL_ACTION_TYPES
    value: Callable | None = None
    """From the algorithm, a pass and preprocessed states to the value of acting well there. None if it has none."""
    brief: dict = field(default_factory=dict)
    """Runtime settings for the fewest gradient steps."""
    steps: int = 10_000
    needs_bounds: bool = False
    """Float actions must have finite bounds."""
    is_variant: bool = False
    """Its networks and its loss are a case of another agent's. The costliest tests take only that other."""
    thorough: bool = False
    """Also run the cases that cost a compile each and test the learner more than the algorithm."""

    @property
    def learns(self):
        return self.settings is not None

    @property
    def replays(self):
        return self.learns and "memory" in self.settings


REPLAYING = {
    "learning_rate": {"type": "linear", "initial": 1e-2},
    "batch_size": 32,
    "gradient_steps": 8,
    "target_sync_frequency": 10,
    "learning_starts": 100,
    "memory": {"capacity": 600},
}
"""The first update follows the second rollout, and the memory is full within ten."""
CATEGORICAL = REPLAYING | {"atoms": 11, "value_range": [-3, 12]}
CHOOSING, ONE_STEP = ("bool", "int"), {"gradient_steps": 1}
SHORT_STEPS = {"learning_rate": {"type": "linear", "initial": 3e-2}, "batch_size": None}
CONTINUOUS = REPLAYING | {"horizon": 3, "target_update_weight": 0.5, "target_sync_frequency": 2}
FEW_QUANTILES = {"quantiles": 4, "batch_size": 128, "network": {"hidden": [32, 32]}}
NOISY = CONTINUOUS | {"action_noise": 0.5}


def continuous(settings, value=critic_value_of_the_best_action, **options):
    return Agent(settings, ("float",), value, ONE_STEP, needs_bounds=True, **options)


AGENTS = {
    "ppo": Agent({"learning_rate": 1e-2, "epochs": 4}, ALL_ACTION_TYPES, critic_value, {"epochs": 1}, thorough=True),
    "vpg": Agent(SHORT_STEPS, ALL_ACTION_TYPES, critic_value, steps=20_000, is_variant=True),
    "a2c": Agent(SHORT_STEPS, ALL_ACTION_TYPES, critic_value, steps=20_000, is_variant=True),
    "trpo": Agent({"learning_rate": 1e-2, "batch_size": None}, ALL_ACTION_TYPES, critic_value, {"critic_steps": 1}),
    "dqn": Agent(REPLAYING, CHOOSING, best_action_value, ONE_STEP, thorough=True),
    "c51": Agent(CATEGORICAL, CHOOSING, best_action_value, ONE_STEP, is_variant=True),
    "rainbow": Agent(CATEGORICAL, CHOOSING, best_action_value, ONE_STEP),
    "naf": continuous(NOISY, value_at_the_peak),
    "ddpg": continuous(NOISY | {"noise_process": "ornstein_uhlenbeck", "noise_theta": 0.5}, is_variant=True),
    "td3": continuous(NOISY | {"memory": {"capacity": 600, "prioritized": True}, "network": {"hidden": [32, 32]}}),
    "sac": continuous(CONTINUOUS | {"initial_temperature": 0.01}),
    "xqc": continuous(CONTINUOUS | FEW_QUANTILES | {"exploration": 0.2, "initial_temperature": 0.05}),
    "random": Agent(),
    "constant": Agent(),
}


def cases(*pairs, extra=(), where=lambda agent: True):
    """Parametrises `agent, driver, recurrent` over `pairs` of the last two, and `extra` ones if thorough."""
    rows = [
        (name, driver, recurrent if agent.learns else None)
        for name, agent in AGENTS.items()
        if where(agent)
        for driver, recurrent in (*pairs, *(extra if agent.thorough else ()))
    ]
    return pytest.mark.parametrize(("agent", "driver", "recurrent"), rows)


def if_learning(agent, **options):
    """Settings that the baselines do not have."""
    return options if AGENTS[agent].learns else {}


def make(
    environment, agent="ppo", steps=None, *, recurrent=None, section=None, evaluation=None, training=None, **options
):
    """A small trainer. `section` is the `environment` section, and `options` go to `Trainer`."""
    small = merge(merge(SMALL, AGENTS[agent].settings or {}), {"network": {"recurrent": recurrent}})
    settings = {
        "agent": {"rollout_steps": ROLLOUT_STEPS, **if_learning(agent, **small)},
        "environment": {"count": COUNT, **(section or {})},
        "evaluation": evaluation or {},
        "training": training or {},
    }
    return rlcore.Trainer(environment, agent, steps or AGENTS[agent].steps, settings=settings, **options)


def make_probe(name, agent="ppo", driver="host", steps=None, *, section=None, **options):
    """A trainer on the probe of this name, with a type of action that the agent takes."""
    kwargs = {"action": "int" if "int" in AGENTS[agent].action_types else "float"}
    section = {"kwargs": kwargs, **(section or {})}
    return make(getattr(DRIVERS[driver], name), agent, steps, driver=driver, section=section, **options)


def make_rich(agent="ppo", driver="host", steps=None, *, section=None, source=None, **options):
    """A trainer on every kind of space that the agent takes, with earlier frames and both normalisers."""
    kwargs = {"types": list(AGENTS[agent].action_types), "bounded": AGENTS[agent].needs_bounds}
    options = {**if_learning(agent, preprocessing=FRAMES, **NORMALIZED), **AGENTS[agent].brief, **options}
    section = {"kwargs": kwargs, **(section or {})}
    return make(source or DRIVERS[driver].Rich, agent, steps, driver=driver, section=section, **options)


def make_normalized(agent, driver, recurrent, steps, **options):
    """`Rich` for a thorough agent's pairs in `RICH`. It takes twice as long to compile as the others' probe."""
    if (driver, recurrent) in RICH and AGENTS[agent].thorough:
        return make_rich(agent, driver, steps, recurrent=recurrent, **options)
    return make_probe(
        "Recall", agent, driver, steps, recurrent=recurrent, **if_learning(agent, **NORMALIZED), **options
    )


def memory(trainer):
    """The variables of the replay buffer, if there is one."""
    return trainer._core.memory


def tensors(trainer):
    """The flat state and the memory, where they lie."""
    return [*trainer._core.state.values(), *memory(trainer).values()]


def flat_state(trainer):
    return trainer._core.arrays(trainer._core.state)


def whole_state(trainer):
    """The flat state, the memory without the row that takes unwanted writes, and the environments' positions."""
    rows = {
        name: v.numpy() if name.startswith("priorities/") else v.numpy()[:-1] for name, v in memory(trainer).items()
    }
    parts = {"memory": rows, "position": trainer._core._source.state_dict()}
    return flat_state(trainer) | {f"{part}:{name}": v for part, values in parts.items() for name, v in values.items()}


def program_of(trainer):
    """What holds the compiled update, as `run`."""
    return trainer._core._fused or trainer._core.compiled


def differences(first, second):
    """The names under which two mappings of arrays are not the same, bit for bit."""
    return sorted(name for name in {*first, *second} if not np.array_equal(first.get(name), second.get(name)))


def state_value(trainer, observation):
    """What the agent thinks that an episode is worth from this observation on."""
    algorithm, params = trainer._core.algorithm, flat_state(trainer)
    states = {name: value[None] for name, value in trainer.policy().interface.read_states(observation).items()}
    p = ForwardPass(
        NUMPY, params, (1,), {name: np.zeros((1, *s), np.float32) for name, s in algorithm.internals.items()}
    )
    inputs = algorithm.actor.preprocessing.apply(NUMPY, params, states)
    return AGENTS[trainer.settings.agent.type].value(algorithm, p, inputs).item()


def traces(trainer):
    """How often the program that this trainer runs has been traced, by any trainer."""
    return len(program_of(trainer).run.programs)


def share_program(first, second):
    return program_of(first) is program_of(second)


def resume_and_compare(trainer, folder, *arguments):
    """What differs after one more rollout, between the trainer and one that is loaded from its checkpoint."""
    trainer.save(folder)
    with trainer, rlcore.Trainer.load(folder, *arguments) as loaded:
        before = trainer.steps
        for each in (trainer, loaded):
            each.run(ROLLOUT)
        assert loaded.steps == trainer.steps > before
        return differences(whole_state(loaded), whole_state(trainer))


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


@contextmanager
def spying(trainer, owner, method):
    """Runs uncompiled. Yields a list that, on leaving, holds the arguments of each call of the owner's method."""
    learner, calls = trainer._core.learner, []
    cls = type({"learner": learner, "algorithm": learner.algorithm, "actor": learner.algorithm.actor}[owner])
    with uncompiled(), mock.patch.object(cls, method, autospec=True, side_effect=getattr(cls, method)) as spy:
        yield calls
    calls += [call.args[1:] for call in spy.call_args_list]


def recorded_calls(trainer, rollouts, owner, method):
    """Train uncompiled, and return the arguments of each call of a method."""
    with spying(trainer, owner, method) as calls:
        trainer.run(rollouts * ROLLOUT)
    return calls


def as_numpy(structure):
    return tf.nest.map_structure(np.array, structure)


def recorded_batch(trainer, rollouts):
    """Train, and return what the collector gave the learner as one batch in NumPy."""
    batches = [as_numpy(arguments[2]) for arguments in recorded_calls(trainer, rollouts, "learner", "update")]
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *batches)
