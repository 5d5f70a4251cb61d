"""Calls the user's function that `agent.network.keras` names."""

import random
from typing import Any

import numpy as np

from rlcore import seeds
from rlcore.algorithms.design import preprocessing
from rlcore.config import AgentSettings, Settings
from rlcore.config.agents import LearningSettings
from rlcore.envs.importing import import_code
from rlcore.errors import InputError
from rlcore.policy.preprocessing import Preprocessing
from rlcore.policy.specs import Specs


def with_keras_model(settings: Settings, states: Specs) -> AgentSettings:
    """The agent's settings, with a model in place of the name of a function that builds one."""
    agent = settings.agent
    if not isinstance(agent, LearningSettings) or not (source := agent.keras_function):
        return agent
    where, _, name = source.rpartition(":")
    inputs = dict(Preprocessing(states, preprocessing(agent, states)).outputs)
    try:
        model = _seeded(getattr(import_code(where, settings.environment.path), name), inputs, settings.training.seed)
    except Exception as error:
        raise InputError(f"Cannot build agent.network.keras, {source}: {type(error).__name__}: {error}") from error
    if not hasattr(model, "stateless_call"):
        raise InputError(f"agent.network.keras, {source}, gave a {type(model).__name__}, which is no keras.Model.")
    return agent.model_copy(update={"network": agent.network.model_copy(update={"keras": model})})


def _seeded(build: Any, inputs: Specs, seed: int) -> Any:
    """Keras seeds its initialisers from the global generators, which the caller gets back as they were."""
    import keras

    before = random.getstate(), np.random.get_state()
    keras.utils.set_random_seed(seeds.key(seed, seeds.Stream.WEIGHTS) % 2**31)
    try:
        return build(inputs)
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])
