"""The drift test on inputs that are correlated in time, and what `serve --record` writes and `dataset` reads."""

import json
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces

from benchmarks.drift import TRAFFIC, alarms, ranges_for, synthetic
from flows.analysis.drift import find_drift, ranges_of
from flows.serving import protocol
from flows.serving.models import LoadedModel
from flows.serving.recorder import Recorder
from flows.serving.traffic import Traffic
from flows.tracking.registry import Version
from flows.watching import is_news
from rlcore.config.dataset import DatasetSettings
from rlcore.datasets import load_dataset
from rlcore.datasets.served import Layout
from rlcore.envs.spaces import interface_of
from rlcore.errors import InputError
from rlcore.policy import Policy
from rlcore.policy.actor import Actor


@pytest.mark.parametrize("traffic", TRAFFIC)
def test_unshifted_traffic_raises_an_alarm_in_at_most_one_look_of_a_hundred(traffic):
    assert alarms(synthetic(np.random.default_rng(0)), TRAFFIC[traffic], looks=200) <= 0.01


@pytest.mark.parametrize(
    ("change", "rows", "finding"),
    [
        (lambda x: x * 1000, 25, "far outside"),
        (lambda x: x + 3, 2000, "above its usual"),
        (lambda x: x / 1000, 400, "hardly varies"),
    ],
)
def test_a_drift_after_much_normal_traffic_names_its_column_alone(change, rows, finding):
    draw = synthetic(np.random.default_rng(0))
    ranges, table = ranges_for(draw), np.concatenate([draw() for _ in range(200)])
    table[-rows:, 1] = change(table[-rows:, 1])
    (found,) = find_drift(ranges, table, np.full(len(table), -1), 0.01)
    assert found.column == "1" and finding in found.finding


def test_a_fleet_that_has_settled_is_not_stuck_because_one_scored_episode_never_settled():
    rng = np.random.default_rng(0)
    episodes = [rng.normal() * 0.5 ** np.arange(100)[:, None] for _ in range(19)] + [rng.normal(size=(100, 1))]
    assert not find_drift(ranges_for(episodes.pop), np.zeros((1000, 1)), np.arange(1000) % 50, 0.01)


def test_an_alarm_whose_retraining_was_refused_is_not_raised_again_for_a_day(monkeypatch):
    tags = {}
    client = SimpleNamespace(
        get_registered_model=lambda _: SimpleNamespace(tags=tags),
        set_registered_model_tag=lambda _, key, value: tags.update({key: value}),
    )
    raises = partial(is_news, SimpleNamespace(client=client), SimpleNamespace(version=Version("m", 1)))
    assert raises(1, ["a"], "data") and raises(1, ["a"], "data"), "no decision has followed yet"
    assert not raises(2, ["a"], "data") and raises(2, ["a", "b"], "data") and not raises(3, ["b"], None)
    monkeypatch.setattr("flows.watching._QUIET_SECONDS", 0)
    assert not raises(3, [], "data") and raises(3, ["b"], None) and raises(4, [], "other data")


@pytest.fixture
def model(tmp_path):
    """It has a state named like a column of the log's own, and a mask. It takes the lowest allowed action."""
    interface = interface_of(
        spaces.Dict({"time": spaces.Box(-9, 9, (1,)), "action_mask": spaces.MultiBinary(3)}), spaces.Discrete(3), {}
    )
    network, heads = {"branches": {"time": []}, "layers": []}, {"action": {"type": "constant", "value": 0}}
    actor = Actor(interface.states, interface.actions, {"preprocessing": {}, "network": network, "heads": heads})
    policy = Policy(interface, actor, {})
    return LoadedModel("models:/m/1", "1", policy, ranges_of(policy, None), Layout("m", interface), 0, tmp_path, None)


def record(model, folder, *requests):
    """Each request is an observation and its context."""
    traffic = Traffic(lambda: model, Recorder(folder))
    for value, context in requests:
        values = np.ravel(value).tolist()
        inputs = {"time": values, "action_mask": [[each > 2, 1, 1] for each in values]}
        answer = protocol.respond(model.policy, json.dumps({"inputs": inputs, **context}).encode())
        assert answer.status == 200, answer.body
        traffic.add(model, answer.answered)
    traffic.close()


def steps_in(folder):
    data = load_dataset(DatasetSettings(path=str(folder)))
    rows = np.flatnonzero(data.is_step)
    columns = data.states["time"][rows, 0], data.actions["action"][rows], data.reward[rows], data.terminated[rows]
    return data, list(zip(*(each.tolist() for each in columns), strict=True))


def test_each_reward_goes_to_the_action_that_earned_it_and_no_step_spans_a_restart(model, tmp_path):
    record(
        model,
        tmp_path,
        ([1, 5], {"episode": ["a", "b"]}),
        (2, {"episode": "a", "last_reward": 10}),
        ([3, 6], {"episode": ["a", "b"], "last_reward": [20, 50], "terminated": [True, False]}),
        (4, {"episode": "a"}),  # The id is used again.
        (9, {}),
        (7, {"episode_id": "b", "reward": 60}),
    )
    record(model, tmp_path, (8, {"episode": "b", "last_reward": 70}), (9, {"episode": "b", "last_reward": 80}))
    data, steps = steps_in(tmp_path)
    assert steps == [(1, 1, 10, False), (2, 1, 20, True), (5, 0, 50, False), (6, 0, 60, False), (8, 0, 80, False)]
    assert data.episodes.returns.tolist() == [30, 110, 80] and not data.masks["action"][0, 0]
    assert (data.left_out["without an episode"], data.left_out["with no reward before or after them"]) == (1, 1)
    assert data.interface == model.policy.interface
    with pytest.raises(InputError, match=r"names its own columns\. Omit dataset\.reward"):
        load_dataset(DatasetSettings(path=str(tmp_path), reward="last_reward"))


def test_a_wrong_context_costs_no_answer_and_a_log_without_rewards_says_what_it_needs(model, tmp_path, caplog):
    record(
        model, tmp_path, (1, {"episode": {}, "last_reward": "much"}), ([1, 2], {"episode": "one", "terminated": [1]})
    )
    assert pq.read_table(tmp_path)["episode"].null_count == 3 and "last_reward is not recorded" in caplog.text
    with pytest.raises(InputError, match="must send `episode`"):
        steps_in(tmp_path)


def test_rows_wait_while_the_disk_is_full_and_a_new_model_gets_a_new_file(model, tmp_path, monkeypatch, caplog):
    def fail(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("flows.serving.recorder._SECONDS", 0.01)
    traffic = Traffic(lambda: model, Recorder(tmp_path))
    answered = protocol.respond(model.policy, b'{"inputs": {"time": [1], "action_mask": [[1, 1, 1]]}}').answered
    with monkeypatch.context() as full:
        full.setattr(Path, "replace", fail)
        traffic.add(model, answered)
        while "No space left" not in caplog.text:
            time.sleep(0.01)
    traffic.add(model, answered)
    traffic.add(replace(model, uri="models:/n/1", layout=replace(model.layout, model="n")), answered)
    traffic.close()
    assert sorted(pq.read_metadata(file).num_rows for file in tmp_path.iterdir()) == [1, 2]
