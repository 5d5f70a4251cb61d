"""A user's Keras model as the torso."""

import os
import random
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from library import keras_kit
from library.keras_kit import Robot, sequential
from library.kit import Spaces

from rlcore import CheckpointError, InputError, Policy, RlcoreWarning, Trainer
from rlcore.algorithms import build_algorithm
from rlcore.config import Settings, resolve
from rlcore.envs import inspect_environment
from rlcore.ops import tf
from rlcore.ops.initializers import initialize
from rlcore.ops.random import TensorRandom
from rlcore.ops.tensors import TENSORFLOW
from rlcore.policy.arrays import NUMPY
from rlcore.policy.modules import ForwardPass

KIT, X = keras_kit.__file__, np.random.default_rng(0).standard_normal((50, 3), np.float32)


def built(source, seed=0, environment=Spaces):
    """The actor on this model, and its first weights."""
    given = {"environment": "-", "agent": {"type": "ppo", "network": {"keras": source}}, "training": {"seed": seed}}
    actor = build_algorithm(resolve(Settings, given), inspect_environment(environment)).actor
    return actor, initialize(actor.torso.weights, seed)


def learning_pass(actor, params, key):
    p = ForwardPass(
        TENSORFLOW, {n: tf.constant(w) for n, w in params.items()}, (50,), {}, None, TensorRandom(key), True
    )
    return actor.torso.apply(p, {"state": tf.constant(X)}).numpy(), p.params


def test_torso_gives_what_the_model_gives_on_several_states():
    model = keras_kit.by_name(inspect_environment(Robot).states)
    actor, params = built(model, environment=Robot)
    states = {"joints": X[:2, :2], "gear": np.array([2, 0]), "camera": np.full((2, 2, 2), 51, np.uint8)}
    expected = model(states | {"camera": np.full((2, 2, 2), 0.2)})
    for xp, inputs in ((NUMPY, states), (TENSORFLOW, tf.nest.map_structure(tf.constant, states))):
        np.testing.assert_allclose(actor.torso.apply(ForwardPass(xp, params, (2,), {}), inputs), expected, atol=1e-5)


def test_learning_passes_drop_by_their_own_random_numbers_and_pass_the_statistics_on():
    actor, params = built(keras.Sequential([keras.layers.BatchNormalization(momentum=0.5), keras.layers.Dropout(0.5)]))
    (first, after), (again, _), (other, _) = (learning_pass(actor, params, key) for key in (0, 0, 1))
    assert (first == again).all() and ((first == 0) != (other == 0)).any()
    assert 0.3 < (first == 0).mean() < 0.7
    np.testing.assert_allclose(after["actor/keras/kept/0"], X.mean(0) / 2, atol=1e-6)


def test_state_of_another_dtype_is_kept_too():
    actor, params = built(f"{KIT}:late")
    output, after = learning_pass(actor, params, 0)
    kernel, passes = after.values()
    assert (passes.numpy(), passes.dtype) == (6, tf.float32)
    np.testing.assert_allclose(output, X @ kernel.numpy() + 6, atol=1e-5)


@pytest.mark.parametrize("source", [sequential, keras_kit.Late, lambda: f"{KIT}:late"])
def test_the_seed_fixes_new_weights_and_leaves_the_callers_generators_alone(source):
    models = [source() for _ in range(3)]
    before = random.getstate(), np.random.get_state()[1].tolist()
    first, again, other = (next(iter(built(m, seed)[1].values())) for m, seed in zip(models, (1, 1, 2), strict=True))
    assert (first == again).all() and (first != other).all()
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def adapted():
    normalization = keras.layers.Normalization()
    normalization.adapt(X + 3)
    return keras.Sequential([normalization])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: f"{KIT}:missing", "Cannot build agent.network.keras.*missing"),
        (lambda: f"{KIT}:layer", "gave a Dense, which is no keras.Model"),
        (lambda: keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)]), r"map the states \('state': float\[3\]"),
        (adapted, "would act differently after saving"),
    ],
)
def test_unusable_model_is_refused_before_training(source, message):
    with pytest.raises(InputError, match=message):
        built(source())


def test_model_with_code_of_its_own_warns_early_and_loading_it_runs_none(tmp_path):
    with pytest.warns(RlcoreWarning, match="will not load again"):
        actor, _ = built(keras.Sequential([keras.layers.Lambda(lambda x: 2 * x)]))
    params = initialize({**actor.weights, **actor.preprocessing.weights}, 0)
    Policy(inspect_environment(Spaces), actor, params).save(tmp_path)
    with pytest.raises(InputError, match="Keras cannot rebuild the torso"):
        Policy.load(tmp_path)


def test_a_module_that_only_a_saved_model_names_is_not_imported(tmp_path, monkeypatch):
    actor, _ = built(keras.Sequential([keras.layers.Dense(2)]))
    params = initialize({**actor.weights, **actor.preprocessing.weights}, 0)
    Policy(inspect_environment(Spaces), actor, params).save(tmp_path)
    (tmp_path / "keras_hub.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    manifest = tmp_path / "policy.json"
    manifest.write_text(manifest.read_text().replace("keras.layers", "keras_hub").replace("sha256", "unused"))
    with pytest.raises(InputError, match="names the module keras_hub"):
        Policy.load(tmp_path)
    assert not (tmp_path / "imported").exists()


RESUME = """
import sys, rlcore
from library.keras_kit import Robot
for folder, environment in zip(sys.argv[1:], [None, Robot]):
    rlcore.Policy.load(folder).save(f"{folder}/reloaded")
    with rlcore.Trainer.load(folder, environment, trust=environment is Robot) as trainer:
        trainer.run()
        trainer.policy().save(f"{folder}/resumed")
"""


def test_models_train_and_resume_exactly_in_a_new_process(tmp_path):
    model, shared = sequential(), {"steps": 256, "rollout_steps": 8, "batch_size": 16}
    model.build((None, 4))
    given = model.get_weights()
    runs = {
        tmp_path / "dqn": Trainer("CartPole-v1", "dqn", network=model, learning_starts=32, gradient_steps=2, **shared),
        tmp_path / "ppo": Trainer(Robot, "ppo", network={"keras": f"{KIT}:by_name"}, epochs=2, **shared),
    }
    for folder, trainer in runs.items():
        with trainer:
            before = trainer.policy().params
            trainer.run(128)
            trainer.save(folder)
            trainer.policy().save(folder)
            trainer.run()
        after, torso = trainer.policy().params, [name for name in before if "/keras/" in name]
        unchanged = [name.removeprefix("actor/keras/") for name in torso if (after[name] == before[name]).all()]
        assert unchanged == ["kept/0", "kept/1"]  # the frozen layer
    np.testing.assert_equal(model.get_weights(), given)
    with pytest.raises(CheckpointError, match=r"by_name\. Pass trust=True"):
        Trainer.load(tmp_path / "ppo", Robot)

    paths = os.pathsep.join(map(str, Path(__file__).parents[1:3]))
    subprocess.run(
        [sys.executable, "-c", RESUME, *runs], check=True, timeout=600, env=os.environ | {"PYTHONPATH": paths}
    )
    for folder, trainer in runs.items():
        resumed, example = Policy.load(folder / "resumed"), trainer.policy().example()
        np.testing.assert_equal(resumed.params, trainer.policy().params)
        np.testing.assert_equal(resumed.predict(example), trainer.policy().predict(example))
        np.testing.assert_equal(Policy.load(folder / "reloaded").params, Policy.load(folder).params)
