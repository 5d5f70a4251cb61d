"""A critic with a network of its own."""

import pytest
from gymnasium.spaces import Box
from library.kit import Spaces, algorithm_on

from rlcore import CheckpointError, InputError, Trainer

pytestmark = pytest.mark.quick

FLOATS = Spaces(action_space=Box(-1, 1, (2,)))


def kernels(algorithm, prefix):
    return [w.shape for name, w in algorithm.weights.items() if name.startswith(prefix) and name.endswith("kernel")]


@pytest.mark.parametrize(
    ("kind", "prefix", "inputs"),
    [
        ("ppo", "critic/", 3),
        ("trpo", "critic/", 3),
        ("ddpg", "critic/q0", 5),
        ("td3", "critic/q1", 5),
        ("sac", "critic/q1", 5),
    ],
)
@pytest.mark.parametrize("critic", [{"hidden": [7]}, {"layers": [{"type": "dense", "size": 7}]}], ids=str)
def test_the_critic_has_its_own_layers_and_the_actor_keeps_its(kind, prefix, inputs, critic):
    network = [{"type": "dense", "size": 4}] * 2
    usual, own = (algorithm_on(FLOATS, type=kind, network=network, critic=given) for given in (None, critic))
    assert kernels(usual, prefix) == [(inputs, 4), (4, 4), (4, 1)]
    assert kernels(own, prefix) == [(inputs, 7), (7, 1)]
    assert own.actor.definition == usual.actor.definition


def test_a_critic_of_its_own_shares_no_convolutions_by_default():
    screen = Spaces(Box(0, 255, (8, 8, 1), "uint8"))
    assert algorithm_on(screen).networks.shared
    assert not algorithm_on(screen, critic={"activation": "relu"}).networks.shared


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"critic": {"hidden": [4]}, "network": {"shared": True}}, "cannot share"),
        ({"critic": {"hidden": [4]}, "baseline": False}, "there is no critic"),
        ({"critic": {"hidden": [4], "layers": []}}, "either hidden or layers"),
        ({"critic": {"hiden": [4]}}, "agent.critic.hiden"),
        ({"critic": {"hidden": [4]}, "type": "naf"}, "agent.critic"),
    ],
)
def test_a_critic_setting_that_cannot_apply_is_refused(agent, message):
    with pytest.raises(InputError, match=message):
        algorithm_on(FLOATS, **agent)


def test_a_checkpoint_keeps_the_critic_and_a_warm_start_needs_the_same(tmp_path):
    with Trainer("CartPole-v1", critic={"activation": "relu"}) as trainer:
        trainer.save(tmp_path / "checkpoint")
        trainer.save_best(tmp_path / "best")
    with Trainer.load(tmp_path / "checkpoint") as loaded, Trainer("CartPole-v1") as usual:
        assert loaded.settings.agent.critic.activation == "relu"
        assert "critic" not in usual.settings.agent.model_dump()
        loaded.warm_start(tmp_path / "best")
        with pytest.raises(CheckpointError, match="needs the same critic"):
            usual.warm_start(tmp_path / "best")
