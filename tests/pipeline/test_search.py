"""What a search tries and gives up, and where its runs go. Nothing trains here."""

import math

import pytest

from flows.analysis.space import _DEFAULTS, space_of, trial_count, with_params
from flows.analysis.trials import Trial, halfway_threshold, propose, should_prune
from flows.executors.machine import Machine, worker_gpus
from flows.executors.shipping import copy_project, portable
from flows.experiment import from_sections
from rlcore.errors import InputError

pytestmark = pytest.mark.quick


def experiment(environment="CartPole-v1", **sections):
    return from_sections({"environment": environment, **sections}, [])


def searched(space, sampler, count, score=lambda params: 0.0):
    trials = []
    for number in range(count):
        params = propose(space, sampler, 0, trials)
        trials.append(Trial(number, params, "complete", score(params), (score(params),)))
    return trials


@pytest.mark.parametrize("agent", _DEFAULTS)
def test_a_default_space_holds_only_numbers_that_do_not_recompile(agent):
    given = experiment("CartPole-v1" if agent in ("dqn", "c51", "rainbow") else "Pendulum-v1", agent=agent)
    tried = [with_params(given, trial.params).agent for trial in searched(space_of(given), "random", 4)]
    assert len({each.model_dump_json() for each in tried}) == 4
    assert all(each.structure() == given.agent.structure() for each in tried)


def test_a_grid_takes_each_combination_once():
    space = {"agent.discount": [0.9, 0.99, 0.9], "agent": {"network": {"hidden": [[8], [8, 8]]}}}
    given = experiment(tuning={"sampler": "grid", "space": space, "trials": 50})
    assert trial_count(given, space_of(given)) == 4
    found = [tuple(trial.params.values()) for trial in searched(space_of(given), "grid", 4)]
    assert found == [(0.9, [8]), (0.9, [8, 8]), (0.99, [8]), (0.99, [8, 8])]


def test_a_range_is_of_whole_numbers_exactly_if_its_setting_is():
    space = {"agent.discount": {"low": 0, "high": 1}, "agent.epochs": {"low": 1.0, "high": 9}}
    for trial in searched(space_of(experiment(tuning={"space": space})), "random", 5):
        assert 0 < trial.params["agent.discount"] < 1 and type(trial.params["agent.epochs"]) is int


def test_the_sampler_learns_from_earlier_trials():
    space = space_of(experiment(tuning={"space": {"agent.learning_rate": {"low": "1e-8", "high": 1, "log": True}}}))
    trials = searched(space, "tpe", 30, lambda params: -abs(math.log10(params["agent.learning_rate"]) + 2))
    assert sum(trial.score for trial in trials[20:]) / 10 > -1  # By chance it would be -2.5.


def test_a_trial_below_the_median_is_pruned_but_not_among_the_first():
    space = space_of(experiment(tuning={"space": {"agent.discount": {"low": 0, "high": 1}}}))
    ended = [Trial(n, {"agent.discount": n / 10}, "complete", 10.0 * n, (n, n, n)) for n in range(5)]
    poor, good = (Trial(5, {"agent.discount": 0.9}, scores=(score,)) for score in (1.5, 2.5))
    assert should_prune(space, ended, poor) and not should_prune(space, ended, good)
    assert halfway_threshold(ended) == 20
    assert (should_prune(space, ended[1:], poor), halfway_threshold(ended[1:])) == (False, None)


@pytest.mark.parametrize(
    ("tuning", "message"),
    [
        ({"space": {"agent.gamma": [0.9]}}, "agent.discount"),
        ({"space": {"agent.discount": {"low": 0.5, "high": 2}}}, "agent.discount"),
        ({"space": {"agent.discount": {"low": 1, "high": 0.5}}}, "must be below high"),
        ({"space": {"agent.discount": {"low": 0, "high": 1, "log": True}}}, "low above 0"),
        ({"space": {"agent.discount": 0.9}}, "a list of choices, or a range"),
        ({"space": {"agent.discount": []}}, "a list of choices"),
        ({"space": {"training.seed": [1, 2]}}, "cannot be searched"),
        ({"space": {"evaluation.episodes": [1, 2]}}, "cannot be searched"),
        ({"sampler": "grid"}, "a grid needs a list"),
    ],
)
def test_a_bad_space_is_refused(tuning, message):
    with pytest.raises(InputError, match=message):
        space_of(experiment(tuning=tuning))


@pytest.mark.parametrize(
    ("sections", "machine", "expected"),
    [
        ({}, Machine(4, (), 1e12), [""] * 4),
        ({}, Machine(4, (), 3.2e9), [""] * 2),
        ({}, Machine(4, (), 1e6), [""]),
        ({"resources": {"parallel": 3}}, Machine(4, (), 1e12), [""] * 3),
        ({"resources": {"cpus": 3}}, Machine(8, (), 1e12), [""] * 2),
        ({"environment": {"id": "CartPole-v1", "workers": 4}}, Machine(8, (), 1e12), [""] * 2),
        ({}, Machine(8, ("a", "b"), 1e12), ["a", "b"]),
        ({"resources": {"gpus": 0.5}}, Machine(3, ("a", "b"), 1e12), ["a", "b", "a"]),
        ({"training": {"device": "cpu"}}, Machine(3, ("a", "b"), 1e12), [""] * 3),
    ],
)
def test_runs_share_a_machine_without_oversubscribing_it(sections, machine, expected):
    assert worker_gpus(experiment(**sections), machine) == expected


@pytest.mark.parametrize(("resources", "message"), [({"cpus": 3}, "has 2 cores"), ({"gpus": 0.5}, "finds none")])
def test_what_the_machine_lacks_is_refused(resources, message):
    with pytest.raises(InputError, match=message):
        worker_gpus(experiment(resources=resources), Machine(2, (), 1e12))


@pytest.mark.parametrize("address", ["auto", "local", "", "127.0.0.1", "127.0.0.1:0"])
def test_an_address_that_could_let_ray_start_a_cluster_is_refused(address):
    with pytest.raises(InputError, match="running cluster"):
        experiment(resources={"ray": address})


def test_workers_get_the_project_without_hidden_files_environments_or_the_home(newcomer, tmp_path):
    project, copy = newcomer.project, tmp_path / "copy"
    for name in (".env", ".git/config", "venv/pyvenv.cfg", "home/mlflow.db", "data/prices.csv"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).touch()
    environment = portable(experiment(f"{project}/shop.py:Shop")).environment
    assert (environment.id, environment.path) == ("shop.py:Shop", str(project))
    copy_project(project, copy, project / "home")
    copied = {str(file.relative_to(copy)) for file in copy.rglob("*.*")}
    assert copied == {"shop.py", "flows/__init__.py", "data/prices.csv"}
