"""Builds the model of `agent.network.keras` under the run's seed, and checks that it survives being saved."""

import contextlib
import random
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlcore import seeds
from rlcore.algorithms.network_spec import preprocessing
from rlcore.config import AgentSettings, Settings
from rlcore.config.agents import LearningSettings
from rlcore.envs.importing import import_code
from rlcore.errors import InputError, RlcoreWarning
from rlcore.ops import tf
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy import Specs
from rlcore.policy.keras_torso import keras_torso, model_json
from rlcore.policy.modules import ForwardPass, Module
from rlcore.policy.preprocessing import Preprocessing


def with_keras_model(settings: Settings, states: Specs) -> AgentSettings:
    """The agent's settings, with a built model in place of a function's name or of a model without weights."""
    agent = settings.agent
    if not isinstance(agent, LearningSettings) or agent.network.keras is None:
        return agent
    model, function = agent.network.keras, agent.keras_function
    if isinstance(model, str) and not function:  # the JSON in a checkpoint, which brings its own weights
        return agent
    inputs = dict(Preprocessing(states, preprocessing(agent, states)).outputs)
    with _seeded(settings.training.seed):
        model = _called(function, settings.environment.path, inputs) if function else _cloned_if_new(model)
        _require_portable(keras_torso("", inputs, model_json(model)), str(model_json(model)), inputs)
    return agent.model_copy(update={"network": agent.network.model_copy(update={"keras": model})})


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras seeds its initialisers from Python's and NumPy's generators, whose states are restored afterwards."""
    import keras

    before = random.getstate(), np.random.get_state()
    keras.utils.set_random_seed(seeds.key(seed, seeds.Stream.WEIGHTS) % 2**31)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


def _called(source: str, path: str | None, inputs: Specs) -> Any:
    where, _, name = source.rpartition(":")
    try:
        model = getattr(import_code(where, path), name)(inputs)
    except Exception as error:
        raise InputError(f"Cannot build agent.network.keras, {source}: {type(error).__name__}: {error}") from error
    if not (hasattr(model, "stateless_call") and hasattr(model, "to_json")):
        raise InputError(f"agent.network.keras, {source}, gave a {type(model).__name__}, which is no keras.Model.")
    return model


def _cloned_if_new(model: Any) -> Any:
    """Initialisers take their seeds when a layer is made, so only a clone's weights follow the run's seed."""
    import keras

    if not model.weights:
        with contextlib.suppress(TypeError, ValueError, NotImplementedError):  # `_require_portable` reports these
            return keras.models.clone_model(model)
    return model


def _require_portable(torso: Module, text: str, inputs: Specs) -> None:
    """Policies and checkpoints store only a model's JSON and weights, so those must be enough to rebuild it."""
    try:
        rebuilt = keras_torso("", inputs, text)
    except InputError as error:
        warnings.warn(f"A policy with this Keras model will not load again. {error}", RlcoreWarning, stacklevel=2)
        return
    rng = np.random.default_rng(0)
    rows = {
        name: tf.cast(np.clip(rng.random((4, *spec.shape)) * (255 if spec.is_image else 2), *spec.bounds), spec.dtype)
        for name, spec in inputs.items()
    }
    p = ForwardPass(TENSORFLOW, {name: tf.constant(w.initializer) for name, w in torso.weights.items()}, (4,), {})
    shapes, rebuilt_shapes = ({name: w.shape for name, w in part.weights.items()} for part in (torso, rebuilt))
    if (shapes, torso.shape) != (rebuilt_shapes, rebuilt.shape) or not np.allclose(
        torso.apply(p, rows), rebuilt.apply(p, rows), rtol=1e-3, atol=1e-5, equal_nan=True
    ):
        raise InputError(
            "The Keras model would act differently after saving and loading, as it depends on more than its config "
            "and its weights. Give a Normalization layer mean= and variance= in place of adapt(), freeze whole "
            "layers, and return every argument of your own layers from get_config."
        )
