"""Recording episodes, reading them back, and learning from them."""

import itertools

import environments
import gymnasium as gym
import numpy as np
import pytest
from agents import AGENTS, DRIVERS, ROLLOUT, differences, flat_state, make, make_probe
from loops import CHOICE, VECTOR, Loop, create, create_rich, probe, rich

import rlcore
from rlcore import InputError, traces
from rlcore.envs import inspect_environment
from rlcore.envs.spec_dicts import interface_of_specs

STATES = {
    "sensors": {"position": VECTOR, "contact": {"type": "bool", "shape": 2}},
    "clock": {"type": "int", "num_values": 9},
}
ACTIONS = {
    "move": CHOICE | {"shape": 2},
    "throttle": {"type": "float", "min_value": 0, "max_value": 4},
    "fire": {"type": "bool"},
}
FLAT_STATES = {**STATES["sensors"], "clock": STATES["clock"]}


def columns(folder):
    files = [dict(np.load(path)) for path in traces.trace_paths(folder)]
    return {key: np.concatenate([file[key] for file in files]) for key in files[0] if key != "version"}


def demonstrate(folder, env, controller, episodes):
    with rlcore.Recorder(folder, environment=env) as recorder:
        for seed in range(episodes):
            (shown, _), terminal = env.reset(seed=seed), 0
            while not terminal:
                action = controller(shown)
                after, reward, terminated, truncated, _ = env.step(action)
                terminal = 1 if terminated else 2 * truncated
                recorder.record(shown, action, reward, terminal, next_states=after)
                shown = after
    return folder


def tensorforce_file(version):
    """Two episodes with the keys and dtypes that this version's recorder writes."""
    real, whole = (np.float32, np.int32) if version == "0.5" else (np.float64, np.int64)
    states = {"position": np.arange(15, dtype=real).reshape(5, 3), "contact": np.ones((5, 2), bool)}
    actions = {"move": np.full((5, 2), 3, whole), "throttle": np.full(5, 3, real), "fire": np.zeros(5, bool)}
    common = {"terminal": np.int64([0, 1, 0, 0, 2]), "reward": np.float32([1, 2, 3, 4, 5])}
    if version == "0.5":
        return states | actions | common | {"clock": np.arange(5, dtype=whole), "move_mask": np.ones((5, 2, 4), bool)}
    named = {f"states/sensors/{k}": v for k, v in states.items()} | {f"actions/{k}": v for k, v in actions.items()}
    return named | common | {"states/clock": np.arange(5)}


@pytest.mark.parametrize(("version", "states"), [("0.5", FLAT_STATES), ("0.6", STATES)])
def test_tensorforces_traces_load_as_they_are(version, states, tmp_path):
    for name in ("trace-10-20200101-000000.npz", "trace-9-20200101-000000.npz"):
        np.savez_compressed(tmp_path / name, **tensorforce_file(version))
    first, _ = traces.load(tmp_path, interface_of_specs(states, ACTIONS))
    assert "trace-9-" in first.file.path
    assert (first.file.episodes, first.file.steps, first.file.reward_sum) == (2, 5, 15)
    assert first.actions["throttle"].tolist() == [0.5] * 5 and first.last.states["clock"].tolist() == [1, 4]
    assert list(first.observations.masks) == (["move"] if version == "0.5" else [])


@pytest.mark.parametrize("keys", [("states", "actions"), ("state", "action")])
def test_unnamed_values_load_under_either_versions_keys(keys, tmp_path):
    np.savez(
        tmp_path / "a.npz", **dict(zip(keys, (np.ones((2, 3)), [1, 3]), strict=True)), terminal=[0, 2], reward=[1, 1]
    )
    assert traces.load(tmp_path, interface_of_specs(VECTOR, CHOICE))[0].actions["action"].tolist() == [1, 3]


@pytest.mark.parametrize(
    ("change", "key", "message"),
    [
        ({"position": np.ones((5, 4))}, "position", r"not float\[3\]"),
        ({"position": np.full((5, 3), np.nan)}, "position", "not finite"),
        ({"position": None}, "states/position", "missing"),
        ({"position": np.ones((4, 3))}, "position", "asks for 5 rows"),
        ({"speed": np.ones(5)}, "speed", "other specs"),
        ({"clock": np.full(5, 9)}, "clock", "does not exist"),
        ({"move": np.full((5, 2), 4)}, "move", "does not exist"),
        ({"move_mask": np.zeros((5, 2, 4), bool)}, "move", "its mask forbids"),
        ({"move_mask": np.ones((5, 2, 5), bool)}, "move_mask", "has the shape"),
        ({"terminal": np.int64([0, 1, 0, 0, 0])}, "terminal", "cut off"),
        ({"reward": None}, "reward", "missing"),
        ({"reward": np.array([{}] * 5)}, "reward", "damaged"),
        ({"version": np.array(2)}, "version", "newer"),
    ],
)
def test_a_trace_that_does_not_fit_names_the_file_and_the_key_and_nothing_is_learned(change, key, message, tmp_path):
    np.savez(tmp_path / "a-good.npz", **tensorforce_file("0.5"))
    np.savez(tmp_path / "bad.npz", **{k: v for k, v in (tensorforce_file("0.5") | change).items() if v is not None})
    agent = create(states=FLAT_STATES, actions=ACTIONS, normalize_observations=True)
    before = agent.policy().params
    with pytest.raises(InputError, match=f"bad.npz .* key '{key}': .*{message}"):
        agent.pretrain(tmp_path)
    assert not differences(before, agent.policy().params) and not agent.traces


def test_a_file_that_is_cut_off_anywhere_names_itself_and_the_key_that_it_had_reached(tmp_path):
    np.savez_compressed(tmp_path / "whole", **tensorforce_file("0.5"))
    content, path = (tmp_path / "whole.npz").read_bytes(), tmp_path / "cut.npz"
    for end in range(0, len(content) - 1, 37):
        path.write_bytes(content[:end])
        with pytest.raises(InputError, match=r"cut\.npz .* cut off or damaged"):
            traces.describe(path)
    path.write_bytes(content[: content.index(b"throttle.npy") + 40])
    with pytest.raises(InputError, match="key 'throttle'"):
        traces.describe(path)


def test_a_recorder_copies_arrays_and_keeps_masks_and_last_observations(tmp_path):
    shown = np.zeros(3)
    with rlcore.Recorder(tmp_path, states=VECTOR, actions=CHOICE) as recorder:
        for index, number, terminal in [(0, 1, 0), (1, 11, 1), (0, 2, 2), (1, 12, 0)]:
            shown[:] = number
            states = {"state": shown, "action_mask": [0, 1, 1, 0]} if number == 2 else shown
            recorder.record(states, 1, number, terminal, next_states=shown + 0.5, parallel=index)
    found = columns(tmp_path)
    assert (found["states/state"][:, 0].tolist(), found["terminal"].tolist()) == ([11, 1, 2], [1, 0, 2])
    assert found["last_states/state"][:, 0].tolist() == [11.5, 2.5]
    assert found["masks/action"].sum(1).tolist() == [4, 4, 2]


def test_a_recorder_skips_its_start_and_deletes_only_its_own_old_files(tmp_path):
    (tmp_path / "trace-000000001.npz").write_text("another's")
    with rlcore.Recorder(
        tmp_path, states=VECTOR, actions=CHOICE, start=1, episodes_per_file=2, max_files=1
    ) as recorder:
        recorder.record(np.zeros((5, 3)), [0] * 5, range(5), [1] * 5)
    (tmp_path / "trace-000000001.npz").unlink()
    assert columns(tmp_path)["reward"].tolist() == [3, 4]


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_trainer_records_each_episode_once_through_a_resume(driver, tmp_path):
    def recording(name):
        recorder = {"folder": tmp_path / name, "episodes_per_file": 4}
        return make_probe("Probe", "ppo", driver, 4 * ROLLOUT, training={"recorder": recorder})

    with recording("whole") as whole, recording("parts") as parts:
        whole.run()
        parts.run(ROLLOUT), parts.save(tmp_path / "checkpoint"), parts.run(2 * ROLLOUT)
    with rlcore.Trainer.load(tmp_path / "checkpoint", DRIVERS[driver].Probe, trust=True) as resumed:
        resumed.run()
    found = columns(tmp_path / "whole")
    assert not differences(found, columns(tmp_path / "parts"))
    assert found["states/state"][:, 1].tolist() == list(range(7)) * whole.episodes
    assert found["last_states/state"][:, 1].tolist() == [7] * whole.episodes
    assert (found["reward"] == (found["actions/action"] == (found["states/state"][:, 0] > 0))).all()
    unrecorded = make_probe("Probe", "ppo", driver, 4 * ROLLOUT)
    unrecorded.run()
    for name, weights in unrecorded.policy().params.items():
        np.testing.assert_allclose(flat_state(whole)[name], weights, atol=1e-4)


def test_images_are_recorded_before_they_are_resized(tmp_path):
    steps = [{"type": "resize", "height": 2, "width": 2}]
    with make(environments.Picture, steps=ROLLOUT, preprocessing=steps, training={"recorder": tmp_path}) as trainer:
        trainer.run()
    assert columns(tmp_path)["states/state"].shape[1:] == (12, 12, 3)


def test_an_agents_recording_of_every_kind_of_space_fills_another_agents_memory(tmp_path):
    with rlcore.Agent.create("random", environment=rich("dqn"), recorder=tmp_path) as agent:
        Loop(agent, rich("dqn")).run(100)
    (offsets,) = {tuple(np.unique(columns(tmp_path)[key])) for key in ("states/offset", "actions/offset")}
    assert offsets == (-2, -1, 0, 1, 2)
    pupil = create_rich("dqn", parallel_interactions=2)
    done = pupil.pretrain(tmp_path, gradient_steps=2)
    memory = {name: variable.numpy()[:-1] for name, variable in pupil._core.memory.items()}
    stored = memory["is_step"]
    assert (done.episodes, done.steps) == (agent.episodes, stored.sum())
    assert memory["reward"][stored].sum() == pytest.approx(sum(agent.recent_returns), rel=1e-4)
    assert (memory["masks/pick"][stored].sum(1) <= 3).all()
    assert (memory["internals/actor/0/h"][stored].any(1) == (memory["age"][stored] > 0)).all()
    assert pupil.update() == 1


@pytest.mark.parametrize("kind", [name for name, agent in AGENTS.items() if agent.learns])
def test_every_agent_clones_a_controller(kind, tmp_path):
    env = probe("Probe", kind)
    chooses = "int" in AGENTS[kind].action_types
    demonstrate(tmp_path, env, lambda shown: int(shown[0] > 0) if chooses else shown[0] / 2, 20)
    agent = create(kind, environment=env)
    agent.pretrain(tmp_path, gradient_steps=150, learning_rate=0.02)
    assert rlcore.evaluate(agent.policy(), env).mean == 7 and agent.timesteps == 0
    state = agent._core.arrays(agent._core.state)
    assert all((state[name] == state[name.removeprefix("target/")]).all() for name in state if "target/actor" in name)


def test_a_recurrent_agent_clones_a_controller_that_remembers(tmp_path):
    env = environments.Recall()
    demonstrate(tmp_path, env, lambda shown: int(env.time == 2 and env.cue > 0), 20)
    agent = create(environment=env, recurrent="lstm")
    agent.pretrain(tmp_path, gradient_steps=200, learning_rate=0.02)
    assert rlcore.evaluate(agent.policy(), env).mean == 1


@pytest.fixture(scope="module")
def balancing(tmp_path_factory):
    def controller(shown):
        return int(np.dot(shown, [0.1, 0.5, 10, 2]) > 0)

    return demonstrate(tmp_path_factory.mktemp("traces"), gym.make("CartPole-v1"), controller, 10)


def test_cloning_alone_balances_the_pole_and_the_clone_can_be_the_best_policy(balancing, tmp_path):
    training = {"demonstrations": balancing}
    options = {"driver": "host", "rollout_steps": 8, "learning_rate": 1.0, "settings": {"training": training}}
    with rlcore.Trainer("CartPole-v1", "ppo", 128, **options) as trainer:
        assert trainer.steps == 0 and rlcore.evaluate(trainer.policy(), "CartPole-v1").mean >= 450
        assert trainer.fit().mean >= 450 and trainer.best_steps == 0
        trainer.save(tmp_path)
    moved = balancing.rename(balancing.with_name("elsewhere"))
    try:
        assert sum(file.steps for file in rlcore.Trainer.load(tmp_path).traces) == 5000
    finally:
        moved.rename(balancing)


@pytest.mark.parametrize("driver", DRIVERS)
def test_demonstrations_fill_a_trainers_memory_and_count_towards_its_start(driver, tmp_path):
    demonstrate(tmp_path, environments.Probe(), lambda shown: int(shown[0] > 0), 20)
    trainer = make_probe("Probe", "dqn", driver, training={"demonstrations": {"folder": tmp_path, "gradient_steps": 0}})
    memory = trainer._core.memory
    assert memory["is_step"].numpy()[:-1].sum() == memory["reward"].numpy()[:-1].sum() == 140
    trainer.run(ROLLOUT)
    assert trainer.updates == 1
    ages = memory["age"].numpy()[:-1].reshape(-1, 5)[:40, 0]
    assert ages.tolist() == list(itertools.islice(itertools.cycle(range(8)), 40))
    assert traces.load(tmp_path, inspect_environment(environments.Probe))[0].file in trainer.traces
