"""The user's code on disk: where it runs, what it may change, and its fingerprint."""

import logging
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
import warnings
from importlib.metadata import version

import environments
import numpy as np
import pytest
from library.kit import policy_for
from projects import PLANT, write_meddling, write_package, write_project

from rlcore import InputError, check, evaluate
from rlcore.config import EnvironmentSettings
from rlcore.envs import factory_for, inspect
from rlcore.envs.folders import locate
from rlcore.envs.sandbox import WATCHED_CALLS, Sandbox

pytestmark = pytest.mark.quick


@pytest.fixture(autouse=True)
def _own_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(write_project(tmp_path / "project"))
    return tmp_path / "project"


def paid(environment):
    """What an episode pays whatever the policy does."""
    policy = policy_for(environments.Probe)
    policy.params = {name: 0 * value + name.endswith("variance") for name, value in policy.params.items()}
    return evaluate(policy, environment, 2).mean


@pytest.mark.parametrize("here", ["empty", "other", "."])
@pytest.mark.parametrize("name", ["{project}/plant.py:make_env", "{relative}/plant.py:Plant", "located", "class"])
def test_a_relative_path_means_the_same_file_from_any_folder(name, here, project, monkeypatch):
    environment = locate(EnvironmentSettings(id="plant:Plant"), [project]) if name == "located" else None
    if name == "class":
        monkeypatch.syspath_prepend(project)
        monkeypatch.delitem(sys.modules, "constants", raising=False)
        environment = runpy.run_path(str(project / "plant.py"))["Plant"]
    folder = project.parent / here
    folder.mkdir(exist_ok=True)
    if here != "empty":
        (folder / "tariff.txt").write_text("7")
    monkeypatch.chdir(folder)
    assert paid(environment or name.format(project=project, relative=os.path.relpath(project))) == 5
    assert folder.samefile(".") and not (folder / "plant.log").exists()
    sys.modules.pop("constants", None)


def test_workers_run_in_that_folder_too(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    assert paid({"id": "project/plant.py:Plant", "workers": 1}) == 5


def test_paths_may_start_at_the_top_of_the_project_or_where_the_arguments_were_given(project, monkeypatch):
    (project / "envs").mkdir()
    (project / "plant.py").rename(project / "envs" / "plant.py")
    assert paid("envs/plant.py:Plant") == 5
    monkeypatch.chdir(write_project(project.parent / "other", tariff=3))
    (project / "envs" / "tariff.txt").write_text("2")
    file = f"{project}/envs/plant.py:Plant"
    assert [paid(file), paid({"id": file, "kwargs": {"file": "tariff.txt"}})] == [10, 15]
    assert paid({"id": file, "working_folder": str(project)}) == 5


def test_a_missing_file_is_named_with_the_folder_in_which_it_was_looked_for(project):
    with pytest.raises(InputError, match=rf"prices.txt.*start in {project}, which environment.working_folder"):
        check({"id": "plant.py:Plant", "kwargs": {"file": "prices.txt"}})


def test_what_an_import_changes_holds_for_the_environment_alone(project):
    def state():
        ours = logging.root.level, list(logging.root.handlers), logging.getLogger("rlcore").disabled
        return ours, os.getcwd(), list(warnings.filters), np.geterr(), signal.getsignal(15), sys.stdout, {**os.environ}  # noqa: PTH109

    paid("plant.py:Plant")  # The first import sets TensorFlow's variables.
    before = state()
    write_meddling(project)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging, "shutdown", lambda *_: None)  # It would close pytest's handlers.
        assert paid("meddling.py:Meddling") == 500
    assert state() == before
    assert (project / "meddling.log").read_text().count("a step") > 100


def test_an_import_that_exits_is_an_error(project):
    (project / "constants.py").write_text("import sys; sys.exit('usage: plant FILE')")
    with pytest.raises(InputError, match="SystemExit: usage: plant FILE"):
        check("plant.py:Plant")


@pytest.mark.parametrize("with_init", [True, False])
@pytest.mark.parametrize("here", [".", "works/sim", ".."])
def test_a_file_with_relative_imports_loads(with_init, here, tmp_path, monkeypatch):
    folder = write_package(tmp_path / "my project", with_init)
    monkeypatch.chdir(folder / here)
    settings = {} if with_init or here == "." else {"working_folder": str(folder)}
    assert paid({"id": f"{os.path.relpath(folder)}/works/sim/kiln.py:Kiln", **settings}) == 10


def fingerprint(environment="plant.py:make_env", **settings):
    return inspect(factory_for(environment, **settings)).fingerprint


@pytest.mark.parametrize("name", ["plant.py:make_env", "plant:Plant"])
def test_a_fingerprint_covers_the_modules_and_the_data_but_no_log_or_comment(project, name):
    first = fingerprint(name)
    assert list(first.parts) == ["constants.py", "plant.py", "tariff.txt"] and (project / "plant.log").exists()
    edited = PLANT.replace("Pays the tariff", "Pays").replace("self.time = 0", "self.time = (0)  # steps")
    (project / "plant.py").write_text(f"{edited}\n\nif __name__ == '__main__':\n    print(Plant())\n")
    assert fingerprint(name).changes_since(first) is None

    (project / "constants.py").write_text("FACTOR, RIGHT = 2, 1\n")
    assert (fingerprint(name).changes_since(first), paid(name)) == ("constants.py has changed", 10)
    write_project(project, tariff=3)
    assert fingerprint(name).changes_since(first) == "tariff.txt has changed"


def test_a_fingerprint_stays_the_same_when_the_project_moves(project, monkeypatch):
    first = fingerprint()
    monkeypatch.chdir(write_project(project.parent / "clone"))
    assert fingerprint().digest == first.digest == fingerprint(workers=1).digest


def test_data_counts_outside_the_project_and_when_it_is_read_on_import(project, tmp_path, monkeypatch):
    (outside := tmp_path / "prices.txt").write_text("1")
    assert str(outside) in fingerprint(kwargs={"file": str(outside)}).parts
    monkeypatch.chdir(write_package(tmp_path / "package"))
    first, name = fingerprint("works/sim/kiln.py:Kiln"), "works/sim/kiln.py:Kiln"
    assert fingerprint(name) == first and {"works/rates.py", "works/sim/base.py"} <= set(first.parts)
    (tmp_path / "package/rates/today.csv").write_text("4\n")
    assert (fingerprint(name).changes_since(first), paid(name)) == ("rates/today.csv has changed", 20)


def test_a_cache_that_the_environment_writes_once_counts_from_the_first_run_on(project):
    source = """
import os, pathlib, plant

def make():
    if not os.path.exists("cached.txt"):
        pathlib.Path("cached.txt").write_text("1")
    return plant.Plant("cached.txt")
"""
    (project / "caching.py").write_text(source)
    assert fingerprint("caching.py:make").parts == fingerprint("caching.py:make").parts


def test_a_file_for_each_episode_and_one_that_compiled_code_reads_count_too(project):
    import pandas as pd

    (project / "days").mkdir()
    for day in range(300):
        (project / "days" / f"{day}.txt").write_text("1")
    pd.DataFrame({"x": [1]}).to_parquet(project / "weather.parquet")
    source = """
import numpy as np, pyarrow.parquet
from plant import Plant

class Daily(Plant):
    def reset(self, *, seed=None, options=None):
        self.weather = pyarrow.parquet.read_table("weather.parquet")
        self.tariff = float(open(f"days/{np.random.default_rng().integers(300)}.txt").read())
        return super().reset(seed=seed)
"""
    (project / "daily.py").write_text(source)
    first = fingerprint("daily.py:Daily")
    assert fingerprint("daily.py:Daily") == first
    (project / "days" / "299.txt").write_text("2")
    pd.DataFrame({"x": [2]}).to_parquet(project / "weather.parquet")
    assert fingerprint("daily.py:Daily").changes_since(first) == "days/299.txt has changed, weather.parquet has changed"


@pytest.mark.parametrize(
    ("name", "package"), [("CartPole-v1", "gymnasium"), ("or_gymnasium:Knapsack-v3", "or-gymnasium")]
)
def test_an_installed_environment_is_known_by_its_packages_version(name, package):
    found = fingerprint(name)
    assert {key.lower().replace("_", "-"): value for key, value in found.parts.items()} == {
        f"package {package}": version(package)
    }
    older = type(found)(dict.fromkeys(found.parts, "0.0"))
    assert found.changes_since(older).endswith(f"went from 0.0 to {version(package)}")


def test_of_the_running_script_only_the_environment_counts(project):
    def digest(script):
        tail = "from rlcore.envs import inspect, factory_for\nprint(inspect(factory_for(Plant)).fingerprint.digest)"
        (project / "train.py").write_text(f"{script}\n{tail}")
        return subprocess.check_output([sys.executable, "train.py"])

    assert digest(f"{PLANT}\nrate = 0.1") == digest(f"{PLANT}\nrate = 0.2") != digest(PLANT.replace("== 5", "== 6"))


def test_no_other_thread_sees_the_users_handlers_while_they_are_swapped_in_or_out(tmp_path):
    sandbox, ours, done, seen = Sandbox(), set(logging.root.handlers), threading.Event(), set()

    def look():
        while not done.is_set():
            seen.update(logging.root.handlers)
            time.sleep(0)

    other = threading.Thread(target=look)
    other.start()
    sandbox.run(lambda: (logging.root.addHandler(logging.NullHandler()), os.chdir(tmp_path)))
    for _ in range(2000):
        sandbox.run(os.getcwd)
    done.set()
    other.join()
    assert seen <= ours


@pytest.mark.quick
def test_what_another_thread_logs_during_a_call_stays_out_of_the_users_log(tmp_path, caplog):
    def call(configure):
        if configure:
            logging.basicConfig(level=logging.DEBUG, filename=tmp_path / "own.log", format="%(message)s", force=True)
        other = threading.Thread(target=logging.getLogger("client").debug, args=["a password"])
        other.start()
        other.join()
        logging.debug("a step")

    sandbox = Sandbox()
    for count in range(2 * WATCHED_CALLS):
        sandbox.run(call, count == 0)
    sandbox.run(lambda: logging.root.handlers[0].close())
    assert (tmp_path / "own.log").read_text().splitlines() == ["a step"] * 2 * WATCHED_CALLS
    assert not caplog.messages
