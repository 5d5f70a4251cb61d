"""Keras torsos, and an environment with several states for them."""

import keras
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from library.kit import Spaces


class Robot(Spaces):
    def __init__(self):
        super().__init__(Dict(camera=Box(0, 255, (2, 2), np.uint8), gear=Discrete(3), joints=Box(0, 4, (2,))))


def sequential():
    layers = keras.layers
    return keras.Sequential(
        [layers.Dense(6, trainable=False), layers.Dense(5, "gelu"), layers.BatchNormalization(), layers.Dropout(0.2)]
    )


def by_name(specs):
    layers, inputs = keras.layers, {name: keras.Input(spec.shape, name=name) for name, spec in specs.items()}
    parts = [layers.Flatten()(inputs["camera"]), layers.Embedding(3, 2)(inputs["gear"]), inputs["joints"]]
    return keras.Model(inputs, sequential()(layers.Concatenate()(parts)))


@keras.saving.register_keras_serializable()
class Late(keras.Model):
    """Makes its weights at its first call, and counts its training passes in an int."""

    def build(self, shape):
        self.kernel = self.add_weight((shape[-1], 4), "glorot_uniform")
        self.passes = self.add_weight((), keras.initializers.Constant(5), dtype="int32", trainable=False)

    def call(self, x, training=False):
        if training:
            self.passes.assign_add(1)
        return x @ self.kernel + keras.ops.cast(self.passes, "float32")


def late(specs):
    return Late()


def layer(specs):
    return keras.layers.Dense(2)
