"""A user's `keras.Model` as a torso. Unlike the rest of a policy, it needs TensorFlow to run."""

import json
import sys
import warnings
from typing import Any

import numpy as np

from .arrays import Array, Arrays
from .errors import InputError
from .modules import ForwardPass, Module, Weight
from .specs import Specs


class ModelJSON(str):
    """A model's JSON that still has the model at hand, which then need not be rebuilt from it."""

    model: Any


def model_json(source: Any) -> str:
    """The JSON of a model, or JSON as it is."""
    if isinstance(source, str):
        return source
    try:
        text = ModelJSON(source.to_json())
    except Exception as error:
        raise InputError(f"The Keras model cannot be saved, as it has no working get_config: {error}") from error
    text.model = source
    return text


def model_from(text: str) -> Any:
    """Keras rebuilds its own and registered classes only, and in safe mode runs no saved code."""
    if isinstance(text, ModelJSON):
        return text.model
    try:
        import keras
    except ImportError:
        raise InputError("This policy has a Keras torso, so it needs TensorFlow and Keras.") from None
    try:
        json.loads(text, object_hook=_refuse_imports)
        return keras.models.model_from_json(text)
    except (TypeError, ValueError) as error:
        raise InputError(
            "Keras cannot rebuild the torso. Classes of your own must be imported, and registered with "
            f"@keras.saving.register_keras_serializable(). {str(error).splitlines()[0][:300]}"
        ) from error


def _refuse_imports(part: dict[str, Any]) -> dict[str, Any]:
    """Keras would import any module of its own, or of its sister packages, that a config names."""
    module = part.get("module")
    if isinstance(module, str) and module.startswith("keras") and module not in sys.modules:
        raise ValueError(f"It names the module {module}, which has not been imported.")
    return part


def keras_torso(path: str, states: Specs, text: str) -> Module:
    """The model gets one state as an array and several as a dict. Images are scaled to 0 to 1."""
    model = model_from(text)
    import tensorflow as tf

    def arranged(rows: Arrays) -> Any:
        scaled = {n: tf.cast(x, tf.float32) / 255 if states[n].is_image else x for n, x in rows.items()}
        takes_names = isinstance(getattr(model, "input", None), dict)
        return scaled if len(scaled) > 1 or takes_names else next(iter(scaled.values()))

    try:
        with warnings.catch_warnings(action="ignore"):
            output = model(arranged({name: tf.zeros((1, *spec.shape), spec.dtype) for name, spec in states.items()}))
        size = int(np.prod(output.shape[1:]))
    except Exception as error:
        shown = ", ".join(f"{name!r}: {spec.describe()}" for name, spec in states.items())
        raise InputError(f"The Keras model does not map the states ({shown}) to one tensor: {error}") from error

    # By position, as the names that Keras makes up depend on what else the process has built.
    trained = {f"{path}/trained/{i}": v for i, v in enumerate(model.trainable_variables)}
    others = {f"{path}/kept/{i}": v for i, v in enumerate(model.non_trainable_variables)}
    kept = {name: variable for name, variable in others.items() if variable.name != "seed_generator_state"}

    def call(params: Arrays, rows: Arrays, p: ForwardPass | None = None) -> Array:
        def seed(variable: Any) -> Array:
            numbers = p.random.uniform(tuple(variable.shape)) * 2**23 if p and p.random else tf.zeros(variable.shape)
            return tf.cast(numbers, variable.dtype)

        state = [tf.cast(params[name], v.dtype) if name in kept else seed(v) for name, v in others.items()]
        y, after = model.stateless_call([params[name] for name in trained], state, arranged(rows), training=bool(p))
        if p and isinstance(p.params, dict):
            moved = dict(zip(others, after, strict=True))
            p.params.update({name: tf.stop_gradient(tf.cast(moved[name], tf.float32)) for name in kept})
        return tf.reshape(tf.cast(y, tf.float32), (-1, size))

    traced = tf.function(call, autograph=False, reduce_retracing=True)

    def apply(p: ForwardPass, inputs: Arrays) -> Array:
        rows = {name: p.xp.reshape(inputs[name], (-1, *spec.shape)) for name, spec in states.items()}
        params = {name: p.params[name] for name in (*trained, *kept)}
        if any(map(tf.is_tensor, rows.values())):
            return call(params, rows, p if p.learning else None)
        return traced(params, rows).numpy()

    weights = {
        name: Weight(tuple(v.shape), np.float32(v.numpy()), regularized=len(v.shape) > 1, trainable=name in trained)
        for name, v in (trained | kept).items()
    }
    return Module(apply, (size,), weights)
