"""Tensorforce's agent configs as rlcore's settings: the same meaning, or a notice."""

import json

import pytest
from loops import CHOICE, VECTOR

from rlcore import InputError
from rlcore.config import Settings, resolve
from rlcore.tensorforce import Agent, convert

BOUNDED = {"type": "float", "shape": 2, "min_value": 0, "max_value": 1}
DENSE = {"type": "dense", "size": 8}
CONFIGS = {
    "ppo": {
        "agent": "ppo",
        "batch_size": 6,
        "update_frequency": 2,
        "multi_step": 3,
        "subsampling_fraction": 0.5,
        "likelihood_ratio_clipping": 0.1,
        "entropy_regularization": 0.01,
        "baseline": "auto",
        "baseline_optimizer": {"optimizer": "adam", "learning_rate": 0.02, "multi_step": 7},
        "predict_terminal_values": True,
        "reward_processing": {"type": "clipping", "lower": -1, "upper": 1},
        "advantage_processing": "batch_normalization",
        "return_processing": "batch_normalization",
        "variable_noise": 0.1,
        "l2_regularization": 0.1,
        "config": {"seed": 3, "eager_mode": True},
        "recorder": {"directory": "traces", "frequency": 5},
        "summarizer": "summaries",
    },
    "old ppo": {"agent": "ppo", "optimization_steps": 4, "critic_network": "auto", "critic_optimizer": 1.0, "seed": 1},
    "vpg": {"agent": "reinforce", "batch_size": 2, "network": [DENSE, {"type": "gru", "size": 4, "horizon": 3}]},
    "trpo": {"agent": "trpo", "batch_size": 2, "learning_rate": 0.05, "linesearch_iterations": 4},
    "a2c": {"agent": "a2c", "batch_size": 12, "horizon": 3, "critic": [DENSE], "parallel_interactions": 3},
    "dqn": {"agent": "dueling_dqn", "memory": 500, "batch_size": 16, "start_updating": 99, "target_sync_frequency": 9},
    "dpg": {"agent": "dpg", "memory": 500, "batch_size": 8, "update_frequency": 0.5, "exploration": 3.0},
    "general": {
        "policy": {"network": [DENSE], "temperature": 0.5},
        "update": {"unit": "episodes", "batch_size": 4},
        "optimizer": {"type": "multi_step", "num_steps": 2, "optimizer": {"type": "rmsprop", "learning_rate": 0.1}},
        "objective": {"type": "policy_gradient", "importance_sampling": True, "clipping_value": 0.3},
        "reward_estimation": {"horizon": "episode"},
    },
    "general values": {
        "agent": "tensorforce",
        "update": 8,
        "memory": 300,
        "objective": "action_value",
        "reward_estimation": {"horizon": 2},
    },
    "constant": {"agent": "constant", "action_values": {"action": 2}},
}
MEANINGS = {
    "ppo": {
        **{"batch_episodes": 6, "update_episodes": 2, "epochs": 3, "subsample": 0.5, "batch_size": None},
        **{"clip_range": 0.1, "clip_interval": "reciprocal", "gae_lambda": 1, "learning_rate": 1e-3},
        **{"critic_steps": 7, "critic_learning_rate": 0.02, "max_gradient_norm": 0, "reward_clip": 1},
        **{"normalize_rewards": False, "normalize_observations": False, "distribution": "squashed_gaussian"},
    },
    "old ppo": {
        **{"batch_episodes": 10, "epochs": 4, "clip_range": 0.2, "learning_rate": 3e-4, "preprocessing": {}},
        **{"value_weight": 0.5, "critic_steps": 0, "max_gradient_norm": 1, "distribution": "beta"},
    },
    "vpg": {"type": "vpg", "batch_episodes": 2, "baseline": False, "normalize_advantages": False},
    "trpo": {"max_kl": 0.05, "line_search_steps": 4, "learning_rate": 1e-3},
    "a2c": {"rollout_steps": 4, "batch_episodes": None, "horizon": 3, "baseline": True},
    "dqn": {
        **{"rollout_steps": 4, "gradient_steps": 1, "batch_size": 16, "learning_starts": 98, "horizon": 1},
        **{"double": True, "dueling": True, "huber_delta": 0, "exploration": 0, "target_sync_frequency": 9},
    },
    "dpg": {"rollout_steps": 4, "target_update_weight": 1, "action_noise": 0, "exploration_by_action": {"float": 3}},
    "general": {
        "type": "ppo",
        "batch_episodes": 4,
        "epochs": 2,
        "optimizer": "rmsprop",
        "discount": 1,
        "clip_range": 0.3,
    },
    "general values": {"type": "dqn", "rollout_steps": 8, "horizon": 2, "double": False},
    "constant": {"action_values": {"action": 2}},
}


def settings_of(config):
    return resolve(Settings, {"environment": "CartPole-v1"}, convert(config).sections)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_keeps_its_meaning_whatever_preset_its_environment_has(name):
    settings = settings_of(CONFIGS[name])
    assert {key: getattr(settings.agent, key) for key in MEANINGS[name]} == MEANINGS[name]
    assert settings.count == CONFIGS[name].get("parallel_interactions", 1)


@pytest.mark.parametrize("name", CONFIGS)
def test_every_key_changes_the_result_or_is_named_in_a_notice(name):
    config, whole = CONFIGS[name], convert(CONFIGS[name])
    noticed = {key.partition(".")[0].partition("[")[0] for key in whole.notices}
    for key in (
        config.keys() - noticed - {"agent", "baseline", "critic_network", "critic_optimizer"}
    ):  # they can be implied
        try:
            assert convert({k: v for k, v in config.items() if k != key}, whole.version).sections != whole.sections, key
        except InputError as error:
            assert "is required" in str(error)
    assert not whole.unknown


@pytest.mark.parametrize("name", ["ppo", "vpg", "a2c", "dqn", "dpg"])
def test_a_converted_agent_updates_when_tensorforces_would(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agent = Agent.create(CONFIGS[name], states=VECTOR, actions=BOUNDED if name == "dpg" else CHOICE)
    updated = []
    for step in range(1, 109):
        agent.act([step / 100] * 3)
        updated += [step] * agent.observe(reward=1, terminal=step % 10 == 0)
    wanted = {"ppo": (60, 20), "vpg": (20, 20), "a2c": (12, 12), "dqn": (100, 4), "dpg": (8, 4)}[name]
    assert updated == list(range(wanted[0], 109, wanted[1]))


def test_unknown_keys_at_any_depth_get_a_notice_in_a_file_and_an_error_in_a_script():
    config = {"agent": "ppo", "batch_size": 2, "lerning_rate": 1, "network": {"type": "auto", "sise": 3}}
    assert set(convert(config).notices) == {"lerning_rate", "network.sise"}
    with pytest.raises(InputError, match="lerning_rate"):
        Agent.create(config, states=VECTOR, actions=CHOICE)


def stack(tensors, *layers, register=None):
    return [
        {"type": "retrieve", "tensors": tensors},
        *layers,
        *([{"type": "register", "tensor": register}] if register else []),
    ]


def test_stacks_that_join_are_branches_and_any_other_graph_is_approximated_with_a_notice():
    conv = {"type": "conv2d", "size": 4, "bias": False}
    graph = [
        stack(["map"], conv, {"type": "flatten"}, register="a"),
        stack("speed", DENSE, register="b"),
        stack(["a", "b"], DENSE),
    ]
    conversion = convert("ppo", batch_size=1, network=graph)
    network = conversion.sections["agent"]["network"]
    assert [layer["type"] for layer in network["branches"]["map"]] == ["conv2d", "flatten"]
    assert network["layers"] == network["branches"]["speed"] == [DENSE | {"activation": "tanh"}]
    assert "network[1].bias" in conversion.notices
    residual = [stack(["state"], DENSE, register="a"), stack(["a"], DENSE, register="b"), stack(["a", "b"], DENSE)]
    conversion = convert("ppo", batch_size=1, network=residual)
    assert "no equivalent" in conversion.notices["network"]
    assert len(conversion.sections["agent"]["network"]["layers"]) == 2


def test_the_auto_network_follows_each_states_type_and_rank():
    states = {
        "grid": {"type": "int", "shape": (4, 4), "num_values": 3},
        "line": {"type": "float", "shape": (5, 2)},
        "x": VECTOR,
    }
    agent = Agent.create(
        "vpg", states=states, actions=CHOICE, batch_size=1, network={"type": "auto", "size": 6, "rnn": 2}
    )
    network = json.loads(agent.get_architecture())["network"]
    assert {name: [layer["type"] for layer in layers] for name, layers in network["branches"].items()} == {
        "grid": ["embedding", "conv2d", "pooling"],
        "line": ["conv1d", "conv1d", "pooling"],
        "x": ["dense", "dense"],
    }
    assert [(layer["type"], layer["size"]) for layer in network["layers"]] == [("dense", 6), ("lstm", 6)]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"agent": "pop"}, "no Tensorforce agent"),
        ({"agent": "ppo"}, "batch_size is required"),
        ({"agent": "ppo", "batch_size": "many"}, "batch_size.* must be a number"),
        ({"agent": "ppo", "batch_size": 1, "discount": 2}, "agent.discount: must be between"),
        ({"agent": "ppo", "batch_size": 1, "exploration": {"type": "linear"}}, "exploration.initial_value is required"),
    ],
)
def test_a_bad_config_is_refused_with_its_key(config, message):
    with pytest.raises(InputError, match=message):
        convert(config)


def test_a_key_of_0_6s_config_section_does_not_make_a_file_0_5():
    assert convert({"agent": "ppo", "batch_size": 4, "config": {"buffer_observe": 10}}).version == "0.6"


def test_a_null_key_of_the_older_version_does_not_decide_the_version():
    saved = {"agent": "ppo", "batch_size": 4, "optimization_steps": None}
    assert [convert(saved | more).version for more in ({}, {"state_preprocessing": None})] == ["0.5", "0.6"]


@pytest.mark.parametrize("folder", ["/home/author/traces", r"C:\Users\author\traces"])
def test_a_files_recorder_in_an_absolute_folder_is_left_out(folder, tmp_path, caplog):
    (file := tmp_path / "agent.json").write_text(json.dumps({"agent": "random", "recorder": {"directory": folder}}))
    conversion = convert(file)
    assert "training" not in conversion.sections and folder in conversion.notices["recorder"]
    assert Agent.create(file, states=VECTOR, actions=CHOICE).settings.training.recorder is None
    assert "recorder: is left out" in caplog.text
    own = Agent.create(file, states=VECTOR, actions=CHOICE, recorder=str(tmp_path))
    assert own.settings.training.recorder.folder == str(tmp_path)


@pytest.mark.parametrize("kind", ["DENSE", " dense "])
def test_a_layers_type_may_be_typed_in_any_way(kind):
    def converted(kind, activation):
        return convert("ppo", batch_size=4, network=[{"type": kind, "size": 8, "activation": activation}])

    assert converted(kind, "ReLU") == converted("dense", "relu")


@pytest.mark.parametrize("config", [{"type": "ppo_agent"}, {"type": "ppo", "update_mode": {"unit": "episodes"}}])
def test_a_file_for_an_older_tensorforce_is_refused_by_its_version(config):
    with pytest.raises(InputError, match=r"Tensorforce 0\.4"):
        convert(config)
