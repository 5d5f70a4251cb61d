"""Agents that learn from a log."""

import numpy as np
import pytest
from agents import differences, flat_state, reports, resume_and_compare
from logs import Store, store_log, store_section

import rlcore
from examples import tank
from rlcore.policy.requests import answer_table

SMALL = {"network": {"hidden": [32, 32]}, "batch_size": 64, "discount": 0.9}


def score(policy):
    return rlcore.evaluate(policy, Store, 500, count=100).mean


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    section = store_section(tmp_path_factory.mktemp("log"))
    trainers = {agent: rlcore.Trainer(dataset=section, agent=agent, steps=3000, **SMALL) for agent in ("bc", "auto")}
    return {agent: (trainer, trainer.fit()) for agent, trainer in trainers.items()}


def test_auto_beats_the_logger_and_its_clone_and_its_estimate_says_so(trained):
    (clone, cloned), (trainer, estimate) = trained["bc"], trained["auto"]
    assert (trainer.settings.agent.type, trainer.gradient_steps, trainer.driver) == ("iql", 3000, "dataset")
    assert {int(clone.policy().act([0, price], mask=[1, 1, 1])) for price in (0.1, 0.5, 0.9)} == {1}
    assert (truth := score(trainer.policy())) > max(score(clone.policy()), estimate.logged_return) + 0.6
    assert estimate.reliable and estimate.return_interval[0] < truth < estimate.return_interval[1]
    assert cloned.difference_interval[0] < 0 < estimate.difference_interval[0]
    with pytest.raises(rlcore.InputError, match="needs an environment"):
        trainer.score()


def test_the_policy_takes_the_log_s_columns_by_name_in_any_order_and_never_by_guess(trained, tmp_path):
    trained["auto"][0].policy().save(tmp_path)
    policy, masks = rlcore.Policy.load(tmp_path), {"can_0": [1, 1], "can_1": [1, 1], "can_2": [1, 0]}
    named = policy.predict({"Price": [0.01, 0.01], "stock": [0, 2]} | masks)
    plain = policy.predict({"state": [[0, 0.01], [2, 0.01]], "action_mask": [[1, 1, 1], [1, 1, 0]]})
    assert named["order"].tolist() == plain["action"].tolist() == [2, 1]
    with pytest.raises(rlcore.InputError, match="'can_0' is missing"):
        policy.predict({"price": [0.5], "stock": [0]})
    with pytest.raises(rlcore.InputError, match="'stock' is missing"):
        answer_table(policy, ["cost", "supply"], [[0.5, 0]])


def test_a_run_resumes_exactly_and_never_sees_the_held_out_episodes(tmp_path):
    section = store_section(tmp_path, log := store_log())
    first = rlcore.Trainer(dataset=section, steps=3000, **SMALL)
    first.run(200)
    dataset = first.sources.dataset
    weeks = log.week.to_numpy()[dataset.split(first.settings.dataset)[1].starts]
    before = flat_state(first)
    assert not resume_and_compare(first, tmp_path / "checkpoint")
    is_held_out = log.week.isin(weeks)
    store_section(tmp_path, log.assign(profit=log.profit + 50 * is_held_out, price=log.price + 9 * is_held_out))
    same, other = (rlcore.Trainer(dataset=section, steps=3000, seed=seed, **SMALL) for seed in (0, 1))
    for each in same, other:
        each.run(200)
    assert not differences(flat_state(same), before) and differences(flat_state(other), before)


@pytest.mark.parametrize("agent", ["bc", "auto"])
def test_an_offline_policy_goes_on_in_a_simulator_without_a_collapse(agent, trained, tmp_path):
    trained[agent][0].save_best(tmp_path)
    before = score(trained[agent][0].policy())
    with rlcore.Trainer(
        Store, "iql", 12_000, settings={"evaluation": {"selection_episodes": 300, "count": 100}}, **SMALL
    ) as online:
        online.warm_start(tmp_path)
        curve = [reports(online, 3000) and score(online.policy()) for _ in range(4)]
    assert min(curve) > before - 0.15 and curve[-1] > 0.4


def test_in_a_simulator_a_policy_keeps_the_range_and_the_columns_of_its_log(tmp_path):
    log = tank.log(5)
    log.assign(pump=log.pump.clip(0.8, 1.3)).to_csv(path := tmp_path / "log.csv")
    section = {"path": path, "observations": ["level", "demand", "price"], "actions": "pump", "reward": "profit"}
    (offline := rlcore.Trainer(dataset=section, **SMALL)).save_best(tmp_path / "best")
    with rlcore.Trainer(tank.Tank, "iql", **SMALL) as online:
        online.warm_start(tmp_path / "best")
        online.save(tmp_path / "checkpoint")
    with rlcore.Trainer.load(tmp_path / "checkpoint", tank.Tank) as resumed:
        row = {"level": [5], "demand": [1], "price": [1]}
        assert resumed.policy().predict(row) == offline.policy().predict(row) == {"pump": pytest.approx(1.05, abs=0.02)}


def test_with_an_environment_the_log_teaches_and_the_environment_scores(tmp_path, monkeypatch):
    settings = {"evaluation": {"episodes": 200, "every": 1500, "count": 100}}
    with rlcore.Trainer(Store, dataset=store_section(tmp_path), steps=3000, settings=settings, **SMALL) as trainer:
        with monkeypatch.context() as patch:
            patch.setattr(Store, "step", None)
            trainer.run(1500)
        assert trainer.fit().mean > 0.5 and np.isfinite(trainer.estimate().return_mean)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agent": "sac"}, "sac must try its actions out"),
        ({"network": {"recurrent": "lstm"}}, "is not recurrent"),
        ({"horizon": 3}, "agent.horizon: this does not apply"),
        ({"settings": {"metrics": {"waste": "sum"}}}, "metrics: this needs an environment"),
        ({"dataset": {"path": "x", "observations": ["a", "b"], "reward": "B"}}, "the column 'b' is named twice"),
        ({"dataset": "nothing/*.csv"}, "matches no file"),
        ({"dataset": None, "environment": Store, "agent": "bc"}, "bc learns from a dataset"),
    ],
)
def test_what_cannot_work_is_refused(arguments, message, tmp_path):
    with pytest.raises(rlcore.InputError, match=message):
        rlcore.Trainer(**{"dataset": store_section(tmp_path)} | arguments)
