import json
import subprocess
import sys

import pytest

from flows.experiment import dump_experiment, load_experiment, parse_overrides, starter_file, with_overrides
from flows.experiment.groups import group_of, short_name
from flows.experiment.shortening import short_file
from rlcore import InputError
from rlcore.config import AGENTS, PPOSettings
from rlcore.config.agents import AgentSettings

pytestmark = pytest.mark.quick


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def load(tmp_path):
    def load(text, *assignments, file="run.yaml"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(text, encoding="utf-8")
        return load_experiment(file, parse_overrides(assignments))

    return load


def refusal(function, *arguments):
    with pytest.raises(InputError) as caught:
        function(*arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("CartPole-v1", "CartPole-v1"),
        ("gym_invmgmt:GymInvMgmt/Serial-v0", "Serial-v0"),
        ("./envs/grid.py:MyClass", "MyClass"),
    ],
)
def test_an_environment_is_a_whole_experiment_named_after_it(target, name):
    experiment = load_experiment(target)
    assert (experiment.environment.id, experiment.name) == (target, name)


@pytest.mark.parametrize("name", ["no", "010", "1.10", "1:30", "2024-01-31", "0,99", "é <b>"])
def test_a_name_stays_as_typed(load, name):
    assert load(f"environment: CartPole-v1\nname: {name}").name == name
    assert load("environment: CartPole-v1", f"name={name}").name == name


def test_a_name_on_the_command_line_is_not_read_as_yaml():
    name = 'Q3/prod: 50% "test" #1'
    assert load_experiment("CartPole-v1", parse_overrides([f"name={name}"])).name == name


@pytest.mark.parametrize("steps", ["1e5", "100_000", "100k", "0.1M", "100000.0"])
def test_budgets_may_be_typed_in_many_ways(load, steps):
    assert load(f"environment: A-v0\ntraining:\n  steps: {steps}").training.steps == 100_000
    assert load("environment: A-v0", f"training.steps={steps}").training.steps == 100_000


def test_environment_arguments_get_numbers_too(load):
    experiment = load("environment: {id: A-v0, kwargs: {rate: 3e-4, n: {m: 010}}}", "environment.kwargs.k=1e-2")
    assert experiment.environment.kwargs == {"rate": 0.0003, "n": {"m": 10}, "k": 0.01}


def test_json_and_capitals_give_the_same_experiment(load):
    clean = load("environment: {id: CartPole-v1}\nagent: {type: ppo, learning_rate: 1e-5}")
    data = {"environment": {"id": "CartPole-v1"}, "agent": {"type": "PPO", "learning_rate": 1e-5}}
    assert load(json.dumps(data), file="run.JSON") == clean


def test_empty_sections_change_nothing(load):
    text = "name:\nenvironment:\n  id: CartPole-v1\n  kwargs:\n  wrappers:\nagent:\n  network:\ntraining:"
    assert load(text) == load_experiment("CartPole-v1")


def test_overrides_beat_the_file_which_beats_the_preset(load):
    text = "environment: CartPole-v1\nagent: {discount: 0.5, batch_size: 7}"
    agent = load(text, "agent.discount=0.6", "agent.discount=0.7", "agent.network.hidden=[8, 4]").agent
    assert (agent.discount, agent.batch_size, agent.network.hidden) == (0.7, 7, (8, 4))
    assert agent.epochs == load_experiment("CartPole-v1").agent.epochs != PPOSettings().epochs


def test_each_problem_names_the_file_or_the_flag_that_caused_it(load):
    text = "environment: A-v0\nagent: {discount: 2, network: {hiden: [1]}}"
    lines = refusal(load, text, "agent.type=ppo", "agent.gamma=1", "training.steps=0").splitlines()
    assert {tuple(line.split(": ")[:2]) for line in lines} == {
        ("run.yaml", "agent.discount"),
        ("run.yaml", "agent.network.hiden"),
        ("--set", "agent.gamma"),
        ("--steps or --set", "training.steps"),
    }


def test_an_incomplete_schedule_is_blamed_on_the_flag_that_gave_it(load):
    message = refusal(load, "environment: A-v0", "agent.discount={type: linear}")
    assert message == "--set: agent.discount.initial: is required"


@pytest.mark.parametrize("assignment", ["agent.discount", "=1", "agent..discount=1", "a=[1", "a=0,99"])
def test_a_malformed_assignment_is_refused(assignment):
    assert refusal(parse_overrides, [assignment]).startswith("--set: ")


@pytest.mark.parametrize(("text", "problem"), [("", "is empty"), ("# a\n", "is empty"), ("- a", "key: value")])
def test_a_file_without_settings_is_refused(load, text, problem):
    assert problem in refusal(load, text)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    (tmp_path / "runs").mkdir()
    assert refusal(load_experiment, "gone.yml") == "gone.yml: no such file or directory"
    assert refusal(load_experiment, "runs").startswith("runs: this is a folder")
    assert "grid.py:MyEnv" in refusal(load_experiment, "grid.py")


def test_a_folder_named_like_an_environment_does_not_hide_it(tmp_path):
    (tmp_path / "CartPole-v1").mkdir()
    assert load_experiment("CartPole-v1").environment.id == "CartPole-v1"


def test_the_users_code_is_found_beside_the_file_and_then_in_the_current_folder(load, tmp_path):
    (tmp_path / "grid.py").touch()
    assert load("environment: grid.py:Grid", file="sub/run.yaml").environment.path == str(tmp_path)
    (tmp_path / "sub/grid.py").touch()
    assert load("environment: grid.py:Grid", file="sub/run.yaml").environment.path == str(tmp_path / "sub")


def test_a_relative_path_starts_where_it_was_written(load, tmp_path):
    text = "environment: {id: 'grid:Grid', path: code}"
    assert load(text, file="sub/run.yaml").environment.path == str(tmp_path / "sub/code")
    assert load(text, "environment.path=code", file="sub/run.yaml").environment.path == str(tmp_path / "code")


def test_a_dumped_experiment_loads_back_the_same(load):
    experiment = load(
        """
        name: "no"
        warm_start: other@champion
        environment:
          id: CartPole-v1
          kwargs: {text: "3e-4", rate: 3e-7, flags: ["off", off]}
          wrappers: [RecordEpisodeStatistics, {id: TimeLimit, kwargs: {max_episode_steps: 5}}]
          action_range: {order: [0, 100]}
        agent:
          clip_range: 0.1
          entropy_weight: {type: piecewise, unit: updates, boundaries: [3], values: [1, 0]}
        """
    )
    assert load(dump_experiment(experiment)) == experiment


def test_with_overrides_changes_only_what_it_is_given(load):
    text = "name: mine\nenvironment: CartPole-v1\nagent: {discount: 0.5}"
    assignments = ["agent.type=PPO", "agent.learning_rate.final=1e-5", "environment.kwargs.a=1"]
    assert with_overrides(load(text), parse_overrides(assignments)) == load(text, *assignments)


def test_another_agent_type_leaves_the_old_agents_settings_behind(monkeypatch):
    class Other(AgentSettings):
        type: str = "other"

    monkeypatch.setitem(AGENTS, "other", Other)
    assert with_overrides(load_experiment("CartPole-v1"), [{"agent": {"type": "other"}}]).agent == Other()


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("environment", ["CartPole-v1", "package:Space/Thing-v0"])
def test_the_starter_file_runs_as_the_bare_environment_would(load, environment, agent):
    started = load(starter_file(environment, agent))
    bare = load_experiment(environment, [{"agent": {"type": agent}}])
    derived = {"environment": {"count": bare.count}, "agent": {"rollout_steps": bare.rollout_steps}}
    assert started == with_overrides(bare, [derived])


def test_refusing_a_file_imports_no_heavy_library(tmp_path):
    (tmp_path / "bad.yaml").write_text("environment: CartPole-v1\nagent: {gamma: 1}")
    code = """if True:
        import sys, rlcore, flows.experiment
        try:
            flows.experiment.load_experiment("bad.yaml")
        except rlcore.InputError:
            print(sorted({"tensorflow", "prefect", "mlflow", "gymnasium"} & set(sys.modules)))
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(
    "text",
    [
        "environment: CartPole-v1\nagent: {type: ppo, learning_rate: {type: linear, initial: 0.1, final: 0}}",
        "environment: {id: 'own.py:Own', kwargs: {size: null}}\nmetrics: {cost: {reduce: sum, at_most: 1}}\nagent: dqn",
        "dataset: {path: logs/a.csv, observations: [x], actions: [u], reward: r}\nmonitor: {record: live}\nagent: iql",
    ],
)
def test_a_short_file_in_another_folder_resolves_to_the_same_experiment(tmp_path, text):
    (tmp_path / "own.py").touch()
    (tmp_path / "given.yaml").write_text(text)
    (folder := tmp_path / "out").mkdir()
    given = load_experiment(str(tmp_path / "given.yaml"))
    (folder / "short.yaml").write_text(short := short_file(given, folder))
    assert str(tmp_path) not in short and len(short.splitlines()) < 16, short
    written = load_experiment(str(folder / "short.yaml")).model_dump_json()
    assert written.replace("/out/..", "") == given.model_dump_json()


def test_a_null_argument_is_a_change_of_its_own():
    first, second = (
        group_of(load_experiment("CartPole-v1", [{"environment": {"kwargs": {"a_rather_long_name_of_a_limit": each}}}]))
        for each in (50_000, None)
    )
    assert short_name(second, first) == "ppo a_rather_long_name_of_a_limit=null"
