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
    """A model's JSON that also holds the model itself, so that it need not be rebuilt in this process."""

    model: Any


def model_json(source: Any) -> str:
    """The JSON of a Keras model. A string is returned as it is."""
    if isinstance(source, str):
        return source
    try:
        text = ModelJSON(source.to_json())
    except Exception as error:
        raise InputError(f"The Keras model cannot be saved, as it has no working get_config: {error}") from error
    text.model = source
    return text


def model_from(text: str) -> Any:
    """Rebuild a model. Keras loads only its own and registered classes, and its safe mode runs no saved code."""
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
    """Stop saved JSON from causing imports: Keras imports any module named `keras*` that a config refers to."""
    module = part.get("module")
    if isinstance(module, str) and module.startswith("keras") and module not in sys.modules:
        raise ValueError(f"It names the module {module}, which has not been imported.")
    return part


def keras_torso(path: str, states: Specs, text: str) -> Module:
    """The model gets a single state as a tensor, and several states as a dict. Images are scaled to [0, 1]."""
    model = model_from(text)
    import tensorflow as tf

    def model_input(rows: Arrays) -> Any:
        scaled = {n: tf.cast(x, tf.float32) / 255 if states[n].is_image else x for n, x in rows.items()}
        takes_names = isinstance(getattr(model, "input", None), dict)
        return scaled if len(scaled) > 1 or takes_names else next(iter(scaled.values()))

    try:
        with warnings.catch_warnings(action="ignore"):
            output = model(model_input({name: tf.zeros((1, *spec.shape), spec.dtype) for name, spec in states.items()}))
        size = int(np.prod(output.shape[1:]))
    except Exception as error:
        specs = ", ".join(f"{name!r}: {spec.describe()}" for name, spec in states.items())
        raise InputError(f"The Keras model does not map the states ({specs}) to one tensor: {error}") from error

    # Weights are named by position, because Keras's automatic names depend on what else the process has built.
    trainable = {f"{path}/trained/{i}": v for i, v in enumerate(model.trainable_variables)}
    non_trainable = {f"{path}/kept/{i}": v for i, v in enumerate(model.non_trainable_variables)}
    stored = {name: variable for name, variable in non_trainable.items() if variable.name != "seed_generator_state"}

    def call(params: Arrays, rows: Arrays, fwd: ForwardPass | None = None) -> Array:
        def seed(variable: Any) -> Array:
            numbers = (
                fwd.random.uniform(tuple(variable.shape)) * 2**23 if fwd and fwd.random else tf.zeros(variable.shape)
            )
            return tf.cast(numbers, variable.dtype)

        state = [tf.cast(params[name], v.dtype) if name in stored else seed(v) for name, v in non_trainable.items()]
        y, after = model.stateless_call(
            [params[name] for name in trainable], state, model_input(rows), training=bool(fwd)
        )
        if fwd and isinstance(fwd.params, dict):
            updated = dict(zip(non_trainable, after, strict=True))  # such as the statistics of batch normalisation
            fwd.params.update({name: tf.stop_gradient(tf.cast(updated[name], tf.float32)) for name in stored})
        return tf.reshape(tf.cast(y, tf.float32), (-1, size))

    traced = tf.function(call, autograph=False, reduce_retracing=True)

    def apply(fwd: ForwardPass, inputs: Arrays) -> Array:
        rows = {name: fwd.xp.reshape(inputs[name], (-1, *spec.shape)) for name, spec in states.items()}
        params = {name: fwd.params[name] for name in (*trainable, *stored)}
        if any(map(tf.is_tensor, rows.values())):
            return call(params, rows, fwd if fwd.learning else None)
        return traced(params, rows).numpy()

    weights = {
        name: Weight(tuple(v.shape), np.float32(v.numpy()), regularized=len(v.shape) > 1, trainable=name in trainable)
        for name, v in (trainable | stored).items()
    }
    return Module(apply, (size,), weights)
