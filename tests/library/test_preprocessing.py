"""Steps of preprocessing against worked numbers, and their way through episodes and saved policies."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from library.kit import Spaces, algorithm_on, random_params

from rlcore import InputError, Policy
from rlcore.ops import tf
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy.arrays import NUMPY
from rlcore.policy.modules import ForwardPass
from rlcore.policy.preprocessing import Preprocessing
from rlcore.policy.specs import Spec

pytestmark = pytest.mark.quick

PAIR, INF = Spec("float", (2,), None, -9, 9), np.inf
WALK = [[1, 2], [4, 0], [9, -9]]


def image(*shape):
    return Spec("int", shape, None, 0, 255)


def step(kind, **options):
    return {"type": kind, **options}


@pytest.mark.parametrize(
    ("spec", "steps", "episode", "expected"),
    [
        (image(2, 4), [step("resize", height=1, width=2)], [[[0, 2, 255, 255], [4, 9, 255, 255]]], [[[4, 255]]]),
        (
            Spec("float", (1, 3, 2)),
            [step("resize", height=2, width=2)],
            [[[[0, 3], [3, 3], [9, 0]]]],
            [[[[1, 3], [7, 1]]] * 2],
        ),
        (image(1, 4, 3), [step("grayscale")], [[[*200 * np.eye(3), [255] * 3]]], [[[[60], [117], [23], [255]]]]),
        (PAIR, [step("sequence", length=2)], WALK, [[[1, 1], [2, 2]], [[1, 4], [2, 0]], [[4, 9], [0, -9]]]),
        (PAIR, [step("sequence", length=2, axis=0)], WALK[:2], [[[1, 2], [1, 2]], [[1, 2], [4, 0]]]),
        (PAIR, [step("sequence", length=2, concatenate=True)], WALK[:2], [[1, 2, 1, 2], [1, 2, 4, 0]]),
        (
            Spec("int", (), 5),
            [step("sequence", length=3, concatenate=True)],
            [4, 1, 2],
            [[4, 4, 4], [4, 4, 1], [4, 1, 2]],
        ),
        (Spec("bool"), [step("sequence", length=2)], [1, 0], [[1, 1], [1, 0]]),
        (image(1), [step("sequence", length=2)], [[7], [255]], [[[7, 7]], [[7, 255]]]),
        (PAIR, [step("delta")], WALK, [[0, 0], [3, -2], [5, -9]]),
        (image(1, 1), [step("delta", concatenate=True)], [[[255]], [[0]]], [[[255, 0]], [[0, -255]]]),
        (Spec("float"), [step("delta"), step("sequence", length=2)], [1, 3, 7, 8], [[0, 0], [0, 2], [2, 4], [4, 1]]),
        (PAIR, [step("clip", high=3)], WALK, [[1, 2], [3, 0], [3, -9]]),
        (PAIR, [step("delta"), step("linear_normalization")], [[-9, 0], [9, -9]], [[0, 0], [1, -0.5]]),
        (
            Spec("float", (4,), None, (2, 0, 5, -3.4e38), (6, INF, 5, 3.4e38)),
            [step("linear_normalization", low=0, high=1)],
            [[3, 70, 5, -8]],
            [[0.25, 70, 0.5, -8]],
        ),
        (Spec("float", (3,)), [step("running_normalization")], [[5, -99, 5]], [[2, -10, 0]]),
    ],
)
def test_steps_give_the_worked_values_within_their_spec(spec, steps, episode, expected):
    preprocessing = Preprocessing({"s": spec}, {"s": steps})
    params = {
        "normalizer/states/s/0/mean": np.float32([1, 0, 5]),
        "normalizer/states/s/0/variance": np.float32([4, 1, 0]),
    }
    output = preprocessing.outputs["s"]
    for xp, convert, lead in ((NUMPY, np.asarray, (2,)), (TENSORFLOW, tf.constant, (3, 2))):
        frames = None
        for observation, wanted in zip(episode, expected, strict=True):
            states = {"s": convert(np.broadcast_to(np.asarray(observation, spec.dtype), (*lead, *spec.shape)))}
            frames = preprocessing.next_frames(xp, frames, states)
            result = np.asarray(preprocessing.apply(xp, params, frames)["s"])
            assert (result.shape, result.dtype, output.shape) == (
                lead + np.shape(wanted),
                output.dtype,
                np.shape(wanted),
            )
            np.testing.assert_allclose(result, np.broadcast_to(wanted, result.shape), atol=1e-5)
            assert ((output.bounds[0] <= result) & (result <= output.bounds[1])).all()


@pytest.mark.parametrize(
    ("spec", "definition", "message"),
    [
        (PAIR, step("resize", height=2, width=2), r"needs \[height, width\]"),
        (image(3, 64, 64), step("resize", height=32, width=32), r"\[height, width, channels\], not int\[3, 64, 64\]"),
        (image(8, 8), step("grayscale"), r"needs \[height, width, 3\]"),
        (PAIR, step("sequence", length=2, axis=1, concatenate=True), "has no axis 1"),
        (Spec("int", (), 3), step("delta"), "needs numbers, not int of 3 values"),
    ],
)
def test_step_that_does_not_fit_names_itself_and_the_state(spec, definition, message):
    with pytest.raises(InputError, match=f"{definition['type']} cannot take state 's'.*{message}"):
        Preprocessing({"s": spec}, {"s": [definition]})


def test_only_numbers_that_are_not_normalised_yet_get_running_statistics():
    space = Dict(a=Box(-1, 1, (2,)), b=Box(-1, 1), c=Discrete(3), d=Box(0, 255, (2, 2), np.uint8))
    steps = {"a": [step("sequence", length=3)], "b": ["linear_normalization"]}
    weights = algorithm_on(Spaces(space), preprocessing=steps).actor.preprocessing.weights
    assert {name: w.shape for name, w in weights.items() if "mean" in name} == {"normalizer/states/a/1/mean": (2, 3)}
    assert not algorithm_on(Spaces(space), normalize_observations=False).actor.preprocessing.weights


def test_saved_policy_preprocesses_raw_observations_as_training_does(tmp_path):
    space = Dict(camera=Box(0, 255, (20, 16, 3), np.uint8), joints=Box(-9, 9, (2,)), key=Discrete(3))
    steps = {
        "camera": [step("resize", height=6, width=6), "grayscale", step("sequence", length=3)],
        "joints": [step("delta", concatenate=True), step("clip", low=-5, high=5)],
        "key": [step("sequence", length=2)],
    }
    algorithm = algorithm_on(Spaces(space, Box(-INF, INF, (2,))), preprocessing=steps, network={"activation": "linear"})
    actor, frames = algorithm.actor, None
    params = {n: w * (1 if "normalizer" in n else np.float32(0.2)) for n, w in random_params(actor.shapes).items()}
    Policy(algorithm.interface, actor, params).save(tmp_path)
    policy = Policy.load(tmp_path)
    internals = policy.initial_internals()
    space.seed(0)
    for observation in [space.sample() for _ in range(5)]:
        states = {
            name: tf.constant(value[None]) for name, value in algorithm.interface.read_states(observation).items()
        }
        frames = actor.preprocessing.next_frames(TENSORFLOW, frames, states)
        expected = actor.act(
            ForwardPass(TENSORFLOW, params, (1,), {}), actor.preprocessing.apply(TENSORFLOW, params, frames), {}
        )
        action, internals = policy.act(observation, internals=internals)
        np.testing.assert_allclose(action, expected["action"][0], atol=0.01)  # A pixel at a half may round either way.
