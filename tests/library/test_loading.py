"""Finding and building the environment that a name stands for."""

import sys

import gymnasium as gym
import pytest
from library.kit import Spaces

from rlcore import InputError
from rlcore.config import EnvironmentSettings
from rlcore.envs import factory_for, inspect_environment, make_vector_env
from rlcore.envs.folders import locate
from rlcore.envs.loading import untrusted_id

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("ignore:.*Overriding environment")]

SOURCE = """
import gymnasium as gym
from depot_sizes import SIZE

class Depot(gym.Env):
    observation_space = gym.spaces.Discrete(2)
    def __init__(self, size=SIZE):
        self.action_space = gym.spaces.Discrete(size)
    def reset(self, *, seed=None, options=None):
        return 0, {}

class Wider(gym.Wrapper):
    def __init__(self, env, times=1, plus=0):
        super().__init__(env)
        self.action_space = gym.spaces.Discrete(env.action_space.n * times + plus)

class OldReset(Depot):
    def reset(self, *, seed=None):
        return 0

class NoSeed(Depot):
    def reset(self):
        return 0, {}

class NoSpaces(gym.Env):
    pass

def make():
    return Depot(9)

built = Depot()
gym.register("Depot-v0", Depot)
"""


def write(folder, size):
    folder.mkdir(exist_ok=True)
    (folder / "depot.py").write_text(SOURCE)
    (folder / "depot_sizes.py").write_text(f"SIZE = {size}")


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    write(tmp_path, 3)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield
    gym.registry.pop("Depot-v0", None)
    for name in [name for name in sys.modules if name.startswith("depot")]:
        del sys.modules[name]


def size(name, **settings):
    return inspect_environment(factory_for(name, **settings)).actions["action"].num_values


@pytest.mark.parametrize("name", ["depot:Depot-v0", "depot:Depot", "depot.py:Depot", "./depot.py:Depot-v0"])
def test_every_form_of_name_builds_with_its_arguments(name):
    assert (size(name), size(name, kwargs={"size": 5})) == (3, 5)


def test_function_and_absolute_path_are_names_too(tmp_path):
    assert size(f"{tmp_path / 'depot.py'}:make", path="/") == 9


def test_tensorflow_is_set_to_be_quiet_before_the_users_code_runs(tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    (tmp_path / "depot_sizes.py").write_text("import os\nSIZE = int(os.environ['TF_CPP_MIN_LOG_LEVEL'])")
    assert size("depot.py:Depot") == 3


def test_wrappers_apply_innermost_first():
    wrappers = [{"id": "depot.py:Wider", "kwargs": {"plus": 1}}, {"id": "depot:Wider", "kwargs": {"times": 10}}]
    assert size("CartPole-v1", wrappers=["FlattenObservation", *wrappers]) == 30


def test_installed_package_comes_before_the_current_folder(tmp_path):
    write(tmp_path / "site", 7)
    sys.path.append(str(tmp_path / "site"))
    assert size("depot:Depot") == 7
    assert locate(EnvironmentSettings(id="depot:Depot"), [tmp_path]).path is None


@pytest.mark.parametrize("name", ["depot:Depot", "depot.py:Depot"])
def test_two_folders_with_the_same_module_names_stay_apart(name, tmp_path):
    write(tmp_path / "étude 2", 4)
    assert [size(name), size(name, path="étude 2"), size(name)] == [3, 4, 3]


@pytest.mark.parametrize("name", ["depot:Depot", "depot.py:Depot"])
def test_located_environment_builds_from_anywhere(name, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    settings = locate(EnvironmentSettings(id=name), [tmp_path / "empty", tmp_path])
    monkeypatch.chdir(tmp_path / "empty")
    assert (settings.path, size(settings)) == (str(tmp_path.resolve()), 3)


@pytest.mark.parametrize(
    ("environment", "settings", "message"),
    [
        ("CartPol-v1", {}, "Did you mean: `CartPole`"),
        ("CartPole-v9", {}, "v1"),
        ("", {}, "name is empty"),
        (42, {}, "an id, a class, a factory or an instance"),
        ("depot.py", {}, "as in depot.py:MyEnvironment"),
        ("depot:", {}, "as in depot:MyEnvironment"),
        ("depot.py:Depto", {}, "has no class 'Depto' .* Did you mean Depot"),
        ("missing.py:Depot", {}, "There is no file .*missing.py"),
        ("my_mujoco_tasks:Depot", {}, "No module named 'my_mujoco_tasks'"),
        ("depot:Depot", {"kwargs": {"sise": 1}}, "unexpected keyword argument 'sise'"),
        ("depot:OldReset", {}, r"must return \(observation, info\)"),
        ("depot:NoSeed", {}, r"failed in reset\(seed=0\)"),
        ("depot:NoSpaces", {}, "has no observation_space"),
        (dict, {}, "gave a dict, which is no gymnasium.Env"),
        (Spaces(), {"kwargs": {"size": 1}}, "already built"),
        ("CartPole-v1", {"wrappers": ["FlatenObservation"]}, "no wrapper .* Did you mean FlattenObservation"),
        ("CartPole-v1", {"wrappers": ["TimeLimit"]}, "Cannot build TimeLimit.*max_episode_steps"),
    ],
)
def test_mistake_is_explained(environment, settings, message):
    with pytest.raises(InputError, match=message):
        size(environment, **settings)


def test_broken_file_is_explained_and_loads_once_it_is_mended(tmp_path):
    (tmp_path / "depot.py").write_text("def broken(:")
    with pytest.raises(InputError, match=r"SyntaxError.*line 1"):
        size("depot.py:Depot")
    write(tmp_path, 3)
    assert size("depot.py:Depot") == 3


@pytest.mark.parametrize(
    ("name", "package", "extra"),
    [("LunarLander-v3", "Box2D", "box2d"), ("Hopper-v5", "mujoco", "mujoco"), ("ALE/Pong-v5", "ale_py", "atari")],
)
def test_missing_package_names_its_extra(name, package, extra, monkeypatch):
    for module in [module for module in sys.modules if module.startswith(f"gymnasium.envs.{extra}")]:
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=f"needs rlcore's `{extra}` extra"):
        size(name)


def test_copies_that_are_one_object_are_refused():
    env = Spaces()
    for factory in (factory_for("depot:built"), factory_for(lambda: env, max_episode_steps=5)):
        with pytest.raises(InputError, match="same object every time"):
            make_vector_env(factory, inspect_environment(factory), 2)


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"id": "CartPole-v1", "wrappers": ["FlattenObservation"]}, None),
        ({"id": "gymnasium:CartPole-v1"}, None),
        ({"id": "depot:CartPole-v1"}, "depot:CartPole-v1"),
        ({"id": "os:getcwd"}, "os:getcwd"),
        ({"id": "CartPole-v1", "wrappers": ["depot.py:Wider"]}, "depot.py:Wider"),
        ({"id": "CartPole-v1", "wrappers": ["RecordVideo"]}, "RecordVideo"),
    ],
)
def test_settings_that_would_run_code_or_write_files_are_recognised(settings, code):
    assert untrusted_id(EnvironmentSettings(**settings)) == code
