"""What an algorithm's step takes, as tensors, so that it can run without a learner or a compiler."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from library.kit import Spaces

from rlcore.config.schedules import Schedule
from rlcore.memory.batch import Batch
from rlcore.ops import tf
from rlcore.ops.hyperparameters import Hyperparameters
from rlcore.ops.initializers import initialize
from rlcore.policy.arrays import NUMPY, NumpyRandom
from rlcore.policy.modules import ForwardPass

MIXED = Spaces(action_space=Dict(flag=MultiBinary(1), pick=Discrete(3), push=Box(-1, 1, (2,))))


def tensors(tree):
    return tf.nest.map_structure(tf.constant, tree)


def hyper_of(algorithm, **changes):
    """The runtime settings at the beginning of a run."""
    values = algorithm.settings.runtime_values() | changes
    return Hyperparameters({n: np.float32(v.at(0, 1) if isinstance(v, Schedule) else v) for n, v in values.items()})


def shaken(algorithm, spread=0.3):
    """A first state whose networks, targets included, are far from their special first values."""
    rng, state = np.random.default_rng(0), initialize(algorithm.weights, 0)
    networks = [name for name in state if name.removeprefix("target/").startswith(("actor/", "critic/"))]
    return state | {
        name: state[name] + spread * rng.standard_normal(state[name].shape, np.float32) for name in networks
    }


def changed_parts(before, after):
    """The first parts of the paths whose arrays differ, with the second for optimisers."""
    names = [name.split("/") for name in before if not np.array_equal(before[name], after[name])]
    return {"/".join(path[: 1 + (path[0] == "optimizer")]) for path in names}


def played(algorithm, state, time=4, copies=6):
    """A prepared rollout on `MIXED`, with masks, an episode that ends after two steps, and a last copy of padding."""
    rng, lead, steps = np.random.default_rng(1), (time, copies), []
    states = rng.standard_normal((time + 1, copies, 3), np.float32)
    masks = {name: rng.random((*lead, *shape)) for name, shape in {"pick": (3,), "flag": (1, 2)}.items()}
    masks = {name: (x > 0.3) | (x == x.max(-1, keepdims=True)) for name, x in masks.items()}
    ended = np.zeros(lead, bool)
    ended[1, 0] = True
    internals = {name: np.zeros((copies, *shape), np.float32) for name, shape in algorithm.internals.items()}
    for t in range(time):
        p = ForwardPass(NUMPY, state, (copies,), dict(internals), random=NumpyRandom(rng))
        steps.append((internals, algorithm.act(p, {"state": states[t]}, {n: m[t] for n, m in masks.items()}, {})))
        internals = {name: value * ~ended[t, :, None] for name, value in p.internals.items()}
    internals, actions = tf.nest.map_structure(lambda *parts: np.stack(parts), *steps)
    valid = np.ones(lead, np.float32) * (np.arange(copies) < copies - 1)
    batch = Batch(
        *({"state": states[:-1]}, masks, internals, actions, rng.standard_normal(lead, np.float32)),
        *(ended, np.zeros(lead, bool), {"state": states[1:]}, masks, np.zeros(lead, np.int64), valid, {}),
    )
    return algorithm.prepare(tensors(state), tensors(batch), tensors(hyper_of(algorithm)))[0]
