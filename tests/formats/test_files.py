"""What users stored with a release opens whole."""

import numpy as np
import pytest
import yaml
from formats.write import ACTIONS, SMALL, STATES, TRAINERS, course, observation, play

import rlcore
from flows.experiment import load_experiment
from rlcore import traces
from rlcore.policy.interface import flattened


def arrays_in(folder):
    (file,) = folder.glob("*.npz")
    with np.load(file) as arrays:
        return dict(arrays)


def assert_nothing_was_lost(saved, released):
    now = arrays_in(saved)
    for name, array in arrays_in(released).items():
        np.testing.assert_array_equal(now[name], array, err_msg=name)


@pytest.mark.quick
def test_a_policy_acts_as_it_did(release):
    assert course(rlcore.Policy.load(release.folder / "policy")) == pytest.approx(release.expected["course"], abs=1e-4)


@pytest.mark.parametrize("kind", TRAINERS)
def test_a_checkpoint_opens_whole_and_trains_on(release, kind, tmp_path, caplog):
    with rlcore.Trainer.load(release.folder / f"checkpoint-{kind}") as trainer:
        assert [trainer.steps, trainer.episodes, trainer.gradient_steps, trainer.best_return] == release.expected[kind]
        trainer.save(tmp_path)
        assert_nothing_was_lost(tmp_path, release.folder / f"checkpoint-{kind}")
        trainer.run()
        assert trainer.steps == 128 and trainer.gradient_steps > release.expected[kind][2]
    assert not caplog.messages


@pytest.mark.quick
@pytest.mark.parametrize("kind", TRAINERS)
def test_a_learner_is_a_warm_start(release, kind, tmp_path):
    with rlcore.Trainer("CartPole-v1", kind, **SMALL, **TRAINERS[kind]) as trainer:
        trainer.warm_start(release.folder / f"learner-{kind}")
        trainer.save_best(tmp_path)
    assert_nothing_was_lost(tmp_path, release.folder / f"learner-{kind}")


def test_an_agent_opens_whole_and_goes_on_in_mid_episode(release, tmp_path):
    agent = rlcore.Agent.load(release.folder / "agent")
    assert course(agent.policy()) == pytest.approx(release.expected["course"], abs=1e-4)
    agent.save(tmp_path)
    assert_nothing_was_lost(tmp_path, release.folder / "agent")
    play(agent, range(45, 50))
    assert (agent.timesteps, agent.episodes, agent.updates, agent.recent_returns[-1]) == (50, 5, 3, 13)


@pytest.mark.quick
def test_a_trace_holds_its_steps_masks_and_last_observations(release):
    interface = rlcore.Agent.create("random", states=STATES, actions=ACTIONS).interface
    (trace,) = traces.load(release.folder / "traces", interface)
    steps, shown = np.arange(20), [observation(step) for step in range(21)]
    found = traces.as_experience(trace, interface)
    np.testing.assert_allclose(found["actions"]["price"], 10 + steps / 2, atol=1e-5)
    assert [found["reward"].tolist(), found["actions"]["item"].tolist()] == [list(steps % 4), list(steps % 5)]
    assert found["terminal"].tolist() == [0] * 9 + [1] + [0] * 9 + [2]
    for part, wanted in (("states", shown[:-1]), ("next_states", shown[1:])):
        for name in ("stock/level", "day", "item_mask"):
            np.testing.assert_array_equal(found[part][name], [flattened(each)[name] for each in wanted])


@pytest.mark.quick
@pytest.mark.parametrize("name", ["experiment.yaml", "typed.yaml"])
def test_an_experiment_file_means_what_it_meant(release, name):
    """The typed one leaves most to the defaults. The other spells those out as they were."""
    meant = flattened(yaml.safe_load((release.folder / "experiment.yaml").read_text()))
    if name == "typed.yaml":
        meant["environment/workers"] = None  # By default slow copies get workers, which changes no result.
    assert flattened(load_experiment(str(release.folder / name)).model_dump(mode="json")).items() >= meant.items()
