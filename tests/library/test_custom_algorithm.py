"""An algorithm of the user's own, selected by its import path."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import rlcore
from rlcore import InputError, Policy, Trainer
from rlcore.algorithms.custom import with_custom_settings
from rlcore.config import Settings, resolve
from rlcore.errors import CheckpointError

pytestmark = pytest.mark.quick

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "custom_algorithm.py"
AWR = f"{EXAMPLE}:AWR"
TINY = {"steps": 8, "rollout_steps": 1, "driver": "host"}


def test_example_is_under_a_hundred_lines():
    assert len(EXAMPLE.read_text("utf-8").splitlines()) < 100


def test_example_learns_and_resumes_exactly_but_only_when_trusted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE, "regression.py")
    temperature = {"type": "linear", "initial": 1, "final": 0.5}
    with Trainer("CartPole-v1", "regression.py:AWR", steps=30_000, temperature=temperature) as trainer:
        trainer.run(15_000)
        trainer.save("checkpoint")
        trainer.run()
    trainer.policy().save("policy")

    monkeypatch.chdir(tmp_path / "policy")
    loaded = sys.modules.pop(*[name for name in sys.modules if name.startswith("regression_")])
    with pytest.raises(CheckpointError, match=r"regression\.py:AWR\. Pass trust=True"):
        Trainer.load(tmp_path / "checkpoint", environment="CartPole-v1")
    assert rlcore.evaluate(Policy.load("."), "CartPole-v1", 10).mean > 100  # Random actions reach 22.
    assert loaded.__name__ not in sys.modules

    monkeypatch.setitem(sys.modules, loaded.__name__, loaded)  # The same class needs no second compile.
    with Trainer.load(tmp_path / "checkpoint", trust=True) as resumed:
        resumed.run()
    assert resumed.settings == trainer.settings
    np.testing.assert_equal(resumed.policy().params, trainer.policy().params)


def test_off_policy_example_learns():
    with Trainer("CartPole-v1", f"{EXAMPLE.with_name('custom_off_policy.py')}:SoftQ", steps=10_000) as trainer:
        assert trainer.fit().mean > 100  # Random actions reach 22.


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"temprature": 1}, "agent.temprature: unknown setting; did you mean agent.temperature?"),
        ({"gamma": 1}, "agent.gamma: unknown setting; rlcore calls it agent.discount"),
        ({"temperature": -1}, "agent.temperature: must be at least 0, not -1"),
        ({"batch_size": 0}, "agent.batch_size: must be a whole number that is at least 1, not 0"),
        ({"network": {"hiden": [1]}}, "agent.network.hiden: unknown setting; did you mean agent.network.hidden?"),
    ],
)
def test_wrong_setting_is_named_as_for_any_agent(setting, message):
    with pytest.raises(InputError) as caught:
        Trainer("CartPole-v1", AWR, **setting)
    assert str(caught.value) == message


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = """
from rlcore.algorithms.base import OnPolicy
from rlcore.algorithms.networks import weights_of
from rlcore.algorithms.ppo import PPO
from rlcore.ops import TargetNetwork, tf
from rlcore.config.on_policy import PPOSettings
from rlcore.algorithms.td3 import TD3
from rlcore.config.continuous import TD3Settings

class Twin(TD3):
    Settings = TD3Settings

class Mine(PPO):
    Settings = PPOSettings

class Epochs(PPO):
    class Settings(PPOSettings):
        epochs: int = 2

    def step(self, state, batch, hyper, random):
        return state, {"clip": tf.constant(self.settings.clip_range)}

class TwoTargets(Twin):
    def __init__(self, settings, interface):
        super().__init__(settings, interface)
        self.weights = weights_of(TargetNetwork(self.actor.weights), TargetNetwork(self.critics.weights))

class Forgetful(Twin):
    def __init__(self, settings, interface):
        super().__init__(settings, interface)
        self.weights = weights_of(self.actor, self.critics, self.target)

class Misshapen(Twin):
    def step(self, state, batch, hyper, random):
        return state, {"loss/value": 0.0}, tf.stack([batch.reward] * 3)

class Stepless(OnPolicy):
    Settings = TD3Settings
"""
    Path("my_algorithms.py").write_text(code, encoding="utf-8")


@pytest.mark.filterwarnings("error")
def test_subclass_of_a_built_in_agent_keeps_its_name_and_settings_through_a_checkpoint(mine):
    with Trainer("Pendulum-v1", "my_algorithms:Twin", policy_delay=3, memory={"capacity": 500}) as trainer:
        trainer.save("checkpoint")
    with Trainer.load("checkpoint", trust=True) as loaded:
        agent = loaded.settings.agent
    assert (agent.type, agent.policy_delay, loaded.settings.count) == ("my_algorithms:Twin", 3, 4)


def test_a_redeclared_setting_still_works_and_one_that_is_read_from_the_settings_is_never_stale(mine):
    for clip_range in (0.25, 0.5):
        reports = []
        with Trainer("CartPole-v1", "my_algorithms:Epochs", **TINY, clip_range=clip_range) as trainer:
            trainer.run(on_progress=reports.append)
        assert (reports[-1].metrics["clip"], trainer.gradient_steps) == (clip_range, 2)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("TwoTargets", "Two parts keep 'target/age'"),
        ("Forgetful", "'optimizer/critic/first' is not in the state"),
        ("Misshapen", r"td_errors must be \[time, batch\], here \(1, 128\), not \(3, 1, 128\)"),
    ],
)
def test_a_mistake_in_an_algorithm_is_named(mine, name, message):
    with pytest.raises(InputError, match=message), Trainer("Pendulum-v1", f"my_algorithms:{name}", **TINY) as trainer:
        trainer.run()


def test_subclass_of_ppo_refuses_an_option_that_it_would_ignore(mine):
    with pytest.raises(InputError, match=r"extends PPO, which has no agent\.per_component"):
        Trainer("Pendulum-v1", "my_algorithms:Mine", per_component=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.py:A", "Cannot import agent.type, absent.py:A.*no file"),
        ("my_algorithms.py:Twni", "Cannot import.*Twni"),
        ("my_algorithms.py:TD3", "settings model as `Settings`"),
        ("my_algorithms.py:TD3Settings", "subclass of Algorithm"),
        ("my_algorithms.py:Stepless", "must define step"),
    ],
)
def test_name_that_is_no_algorithm_is_refused(mine, name, message):
    with pytest.raises(InputError, match=message):
        Trainer("Pendulum-v1", name)


def test_stored_settings_keep_the_algorithms_own_defaults(tmp_path):
    source = EXAMPLE.read_text("utf-8").replace("    temperature:", "    rollout_steps: int = 7\n    temperature:", 1)
    (tmp_path / "short.py").write_text(source, "utf-8")
    given = resolve(Settings, {"environment": "CartPole-v1", "agent": f"{tmp_path}/short.py:AWR"})
    assert with_custom_settings(Settings.model_validate_json(given.model_dump_json())).rollout_steps == 7
