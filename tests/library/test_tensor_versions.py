"""The tensor versions of Gymnasium's environments, and when one is used in place of the real environment."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from scipy import stats

from rlcore import InputError
from rlcore.envs import factory_for, inspect
from rlcore.envs.compilable import Compilable
from rlcore.ops import tf
from rlcore.ops.random import TensorRandom

pytestmark = pytest.mark.quick

NO_VELOCITY = "rlcore/CartPoleNoVelocity-v1"
IDS = ["CartPole-v1", NO_VELOCITY, "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"]


def balance(s):
    return int(s[2] + 0.3 * s[3] > 0)


def drift(s):
    return int(s[2] - 0.04 + 0.3 * s[3] > 0)


def swing(s):
    return 2 * int(s[3] > 0)


def rock(s):
    return 2 * int(s[1] >= 0)


def push(strength):
    return lambda s: np.float32([strength if s[1] >= 0 else -strength])


def stops_at_wall(s, ended):
    return (np.isclose(s[:, 0], -0.8) & (s[:, 1] == 0)).any()


# The id, its arguments, attributes to change, a controller, and what its episode must have reached.
EPISODES = {
    "pole falls": ("CartPole-v1", {}, {}, lambda s: 1, lambda s, ended: ended and abs(s[-1, 2]) > 0.2),
    "cart leaves": ("CartPole-v1", {}, {}, drift, lambda s, ended: ended and abs(s[-1, 0]) > 2.4),
    "pole stays up": ("CartPole-v1", {"max_episode_steps": 60}, {}, balance, lambda s, ended: not ended),
    "other cart": (
        "CartPole-v1",
        {"sutton_barto_reward": True},
        {"kinematics_integrator": "semi-implicit", "gravity": 3, "force_mag": 4, "length": 0.8, "tau": 0.03},
        lambda s: 0,
        lambda s, ended: ended,
    ),
    "no velocities": (NO_VELOCITY, {"sutton_barto_reward": True}, {}, drift, lambda s, ended: ended),
    "pendulum spins": ("Pendulum-v1", {}, {}, push(3), lambda s, ended: np.abs(s[:, 1]).max() == 8),
    "other pendulum": ("Pendulum-v1", {"g": 3}, {"m": 2, "l": 0.7}, push(1.5), lambda s, _: np.ptp(s[:, 0]) > 7),
    "acrobot rises": ("Acrobot-v1", {}, {}, swing, lambda s, ended: ended),
    "other acrobot": (
        "Acrobot-v1",
        {},
        {"book_or_nips": "nips", "MAX_VEL_1": 1.0, "MAX_VEL_2": 2.0, "LINK_MASS_2": 0.8, "AVAIL_TORQUE": [-3, 0, 2]},
        swing,
        lambda s, ended: np.abs(s[:, 2:]).max(0).tolist() == [1, 2],
    ),
    "car arrives": ("MountainCar-v0", {}, {}, rock, lambda s, ended: ended),
    "car too slow for the goal": (
        "MountainCar-v0",
        {"goal_velocity": 1, "max_episode_steps": 400},
        {"force": 0.002},
        lambda s: rock(s) if s[0] < 0.599 else 0,
        lambda s, ended: not ended and s[:, 0].max() == 0.6,
    ),
    "car hits the wall": ("MountainCar-v0", {}, {"goal_position": 1, "min_position": -0.8}, rock, stops_at_wall),
    "smooth car arrives": ("MountainCarContinuous-v0", {}, {}, push(0.7), lambda s, ended: ended),
    "smooth car overdrives": (
        "MountainCarContinuous-v0",
        {"goal_velocity": 0.01},
        {"min_position": -0.8, "max_speed": 0.03},
        push(2),
        stops_at_wall,
    ),
}


def tensor_version_of(env):
    return Compilable(env, None).tensor_env()


@pytest.mark.parametrize(("name", "kwargs", "attributes", "control", "reached"), EPISODES.values(), ids=EPISODES)
def test_tensor_version_takes_every_step_of_an_episode_as_gymnasium_does(name, kwargs, attributes, control, reached):
    env = gym.make(name, disable_env_checker=True, **kwargs)
    core = env.unwrapped
    vars(core).update(attributes)
    env.reset(seed=0)
    rows, done = [], False
    while not done:
        before = np.array(core.state, float)
        observation, reward, terminated, truncated, _ = env.step(action := control(before))
        rows.append((before, action, observation, reward, terminated, np.array(core.state, float)))
        done = terminated or truncated
    before, actions, observations, rewards, ends, after = map(np.array, zip(*rows, strict=True))
    assert reached(after, ends[-1])
    tensor_env = tensor_version_of(core)

    @tf.function(jit_compile=True, autograph=False)
    def step(state, action):
        state, reward, terminated = tensor_env.step(state, action, TensorRandom(0))
        return tensor_env.observe(state), reward, terminated

    observation, reward, terminated = step(before.astype(np.float32), actions)
    np.testing.assert_allclose(observation, observations, atol=3e-5, rtol=1e-5)
    np.testing.assert_allclose(reward, rewards, atol=2e-4)
    np.testing.assert_array_equal(terminated, ends)


@pytest.mark.parametrize("name", IDS)
def test_tensor_version_left_to_its_own_state_stays_with_gymnasium(name):
    env = gym.make(name)
    env.reset(seed=0)
    env.action_space.seed(0)
    tensor_env, state = tensor_version_of(env.unwrapped), tf.constant([np.float32(env.unwrapped.state)])
    for _ in range(15):
        observation, _, terminated, _, _ = env.step(action := env.action_space.sample())
        state, _, _ = tensor_env.step(state, tf.constant(np.array([action])), TensorRandom(0))
        np.testing.assert_allclose(tensor_env.observe(state)[0], observation, atol=1e-4)
        if terminated:
            break


@pytest.mark.parametrize("name", IDS)
def test_tensor_version_starts_episodes_where_gymnasium_does(name):
    core = gym.make(name).unwrapped
    core.reset(seed=0)
    real = np.array([(core.reset(), core.state)[1] for _ in range(2000)], float)
    states = tensor_version_of(core).reset(2000, TensorRandom(0)).numpy()
    assert states.shape == real.shape
    for ours, theirs in zip(states.T, real.T, strict=True):
        assert stats.ks_2samp(ours, theirs).pvalue > 1e-5
        np.testing.assert_allclose([ours.min(), ours.max()], [theirs.min(), theirs.max()], atol=np.ptp(theirs) / 100)
    varying = states[:, np.ptp(states, 0) > 0]
    assert np.abs(np.corrcoef(varying.T) - np.eye(varying.shape[1])).max() < 0.1


def test_acrobot_tensor_version_has_the_same_torque_noise():
    core = gym.make("Acrobot-v1").unwrapped
    core.torque_noise_max = 0.5
    core.reset(seed=0)
    real = []
    for _ in range(500):
        core.state = np.zeros(4)
        real.append(core.step(2)[0][-1])
    states, _, _ = tensor_version_of(core).step(tf.zeros((500, 4)), tf.fill([500], np.int64(2)), TensorRandom(0))
    assert stats.ks_2samp(states[:, -1], real).pvalue > 1e-5


class Windy(CartPoleEnv):
    pass


def match(environment, driver="auto", **settings):
    return inspect(factory_for(environment, **settings), driver).compilable


@pytest.mark.parametrize("name", IDS)
def test_registered_environment_has_a_tensor_version_with_its_time_limit(name):
    assert match(name).limit == gym.spec(name).max_episode_steps
    assert match(name, "host") is None


def test_tensor_version_follows_arguments_and_time_limits():
    assert match("Pendulum-v1", kwargs={"g": 3.7}).tensor_env().g == 3.7
    assert match("Pendulum-v1", kwargs={"g": 3.7}).tensor_env() != match("Pendulum-v1").tensor_env()
    assert match("CartPole-v1").tensor_env() != match(NO_VELOCITY).tensor_env()
    assert match("CartPole-v1", max_episode_steps=900).limit == 900
    assert match("CartPole-v1", wrappers=[{"id": "TimeLimit", "kwargs": {"max_episode_steps": 7}}]).limit == 7
    assert match("gymnasium.envs.classic_control:CartPoleEnv").limit is None


@pytest.mark.parametrize(
    ("environment", "settings", "reason"),
    [
        ("FrozenLake-v1", {}, "has no tensor version"),
        (Windy, {}, "has no tensor version"),
        ("CartPole-v1", {"wrappers": ["TimeAwareObservation"]}, "has the wrapper TimeAwareObservation"),
        ("CartPole-v1", {"empty_mask": "terminate"}, "empty_mask"),
    ],
)
def test_environment_that_may_behave_otherwise_gets_no_tensor_version(environment, settings, reason):
    assert match(environment, **settings) is None
    with pytest.raises(InputError, match=reason):
        match(environment, "compiled", **settings)


@pytest.mark.parametrize(("environment", "settings"), [(CartPoleEnv, {}), ("CartPole-v1", {"workers": 2})])
def test_own_objects_and_workers_give_way_to_a_tensor_version_only_on_request(environment, settings):
    assert match(environment, **settings) is None
    assert match(environment, "compiled", **settings) is not None
