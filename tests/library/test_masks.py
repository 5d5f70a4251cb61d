"""Masks in every form and from every source."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from library.kit import Spaces, policy_for

from rlcore import InputError, RlcoreWarning
from rlcore.envs import factory_for, inspect_environment
from rlcore.envs.vector import SyncVectorEnv
from rlcore.policy.masks import read_masks

pytestmark = pytest.mark.quick

RAGGED, PAIR = MultiDiscrete([2, 3]), Dict(aim=Discrete(2), move=Discrete(3), speed=Box(0, 1))
AIM, MOVE = [0, 1], [1, 0, 1]
PADDED, BOTH = {"action": [[0, 1, 0], MOVE]}, {"aim": AIM, "move": MOVE}


def read(space, value):
    masks = read_masks(inspect_environment(Spaces(action_space=space)).actions, value)
    return {name: mask.tolist() for name, mask in masks.items()}


@pytest.mark.parametrize(
    ("space", "value", "expected"),
    [
        *((Discrete(3), np.array(MOVE, dtype), {"action": MOVE}) for dtype in (bool, np.uint8, np.int8, float)),
        (Discrete(3, start=5), [True, False, True], {"action": MOVE}),
        (Discrete(3), {"action": MOVE}, {"action": MOVE}),
        (RAGGED, AIM + MOVE, PADDED),
        (RAGGED, (np.array(AIM), np.array(MOVE)), PADDED),
        (RAGGED, np.array([np.array(AIM), np.array(MOVE)], object), PADDED),
        (RAGGED, [[0, 1, 1], MOVE], PADDED),
        (MultiBinary(2), [1, 0, 1, 1], {"action": [[1, 0], [1, 1]]}),
        (PAIR, BOTH, BOTH),
        (PAIR, {"move_mask": MOVE, "aim_mask": AIM}, BOTH),
        (PAIR, AIM + MOVE, BOTH),
        (PAIR, [AIM, MOVE], BOTH),
        (PAIR, {"aim": None, "move": MOVE, "speed": None}, {"move": MOVE}),
        (PAIR, {"aim": None}, {}),
        (Dict(arm=PAIR), {"arm": {"move": MOVE}}, {"arm/move": MOVE}),
        (Dict(arm=PAIR), {"arm/move": MOVE}, {"arm/move": MOVE}),
        (Tuple((Discrete(2), Box(0, 1), Discrete(3))), (AIM, None, MOVE), {"0": AIM, "2": MOVE}),
        (Tuple((Box(0, 1), Discrete(3))), [MOVE], {"1": MOVE}),
    ],
)
def test_mask_is_read_from_every_form(space, value, expected):
    assert read(space, value) == expected


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (Discrete(3), AIM, "has 2 entries, but needs 3"),
        (PAIR, MOVE, "has 3 entries, but the actions .* need 5"),
        (PAIR, {"aim": AIM, "mvoe": MOVE}, r"names \['mvoe'\]"),
        (Discrete(3), [0, -np.inf, 0], "1 or true to allow"),
        (Discrete(3), [1, np.nan, 0], "1 or true to allow"),
        (Discrete(3), ["no", "yes", "no"], "1 or true to allow"),
        (Discrete(3), {0, 2}, "1 or true to allow"),
    ],
)
def test_mask_that_could_be_misread_is_refused(space, value, message):
    with pytest.raises(InputError, match=message):
        read(space, value)


class Turns(Spaces):
    """Allows only the value `step % 3`, and says so in the given places. Step 4 allows nothing."""

    def __init__(self, *places):
        masks = {"action_mask": MultiBinary(3)} if "observation" in places else {}
        super().__init__(Dict(at=Discrete(9), **masks))
        self.places = places
        if "method" in places:
            self.action_masks = self.mask

    def mask(self):
        return np.int8(np.arange(3) == self.at % 3) * (self.at < 4)

    def shown(self, place):
        return {"action_mask": self.mask()} if place in self.places else {}

    def reset(self, *, seed=None, options=None):
        self.at = 0
        return {"at": 0, **self.shown("observation")}, self.shown("info")

    def step(self, action):
        self.at += 1
        return {"at": self.at, **self.shown("observation")}, 0, False, False, self.shown("info") | self.shown("late")


def steps(factory):
    pool = SyncVectorEnv(factory, inspect_environment(factory), 1)
    pool.reset([0], [0])
    return [pool.step([0], {"action": np.array([0])}) for _ in range(4)]


@pytest.mark.parametrize(
    ("places", "source"),
    [
        (("observation", "info", "method"), "observation['action_mask']"),
        (("info", "method"), "info['action_mask']"),
        (("method",), "action_masks()"),
    ],
)
def test_mask_follows_the_first_source_that_has_one_through_wrappers(places, source):
    factory = factory_for(lambda: Turns(*places), max_episode_steps=9)
    interface = inspect_environment(factory)
    assert (interface.masks["action"].describe(), list(interface.states)) == (source, ["at"])
    assert [step.observations.masks["action"][0].tolist() for step in steps(factory)] == [
        [0, 1, 0],
        [0, 0, 1],
        [1, 0, 0],
        [0, 0, 0],
    ]


@pytest.mark.parametrize(("empty_mask", "ends"), [("error", False), ("terminate", True)])
def test_empty_mask_ends_the_episode_on_request(empty_mask, ends):
    outcomes = steps(factory_for(Turns("info"), empty_mask=empty_mask))
    assert [step.terminated[0] for step in outcomes] == [False, False, False, ends]


def test_mask_that_reset_does_not_give_is_warned_about_once():
    with pytest.warns(RlcoreWarning, match="is ignored") as caught:
        steps(factory_for(Turns("late")))
    assert len(caught) == 1


@pytest.mark.parametrize("name", ["aim", "action"])
def test_each_action_can_have_a_source_of_its_own(name):
    observations = Dict({"at": Discrete(2), f"{name}_mask": MultiBinary(2), "fog_mask": MultiBinary(2)})
    actions = Dict({name: Discrete(2), "move": Discrete(3)})
    interface = inspect_environment(Spaces(observations, actions, {"action_mask": {"move": MOVE}}))
    masks = interface.read_masks({"observation": {f"{name}_mask": AIM}, "info": {"action_mask": {"move": MOVE}}})
    assert {key: mask.tolist() for key, mask in masks.items()} == {name: AIM, "move": MOVE}
    assert list(interface.states) == ["at", "fog_mask"]


def test_policy_obeys_the_masks_of_the_observation_and_the_caller_together():
    policy, rng = policy_for(Turns("observation")), np.random.default_rng(0)
    observation = {"at": 0, "action_mask": [1, 1, 0]}
    assert {policy.act(observation, [0, 1, 1], rng=rng) for _ in range(30)} == {1}
    with pytest.raises(InputError, match="mask of action 'action' allows no value"):
        policy.act(observation, [0, 0, 1])


@pytest.mark.parametrize("place", ["observation", "info", "method"])
def test_policy_refuses_to_act_without_the_mask_that_it_was_trained_with(place):
    policy = policy_for(Turns(place))
    assert policy.act({"at": 0}, mask=[0, 0, 1]) == 2
    assert policy.act({"at": 0}, mask=[1.0, 1.0, 1.0]) in (0, 1, 2)
    for mask in (None, {"action": None}):
        with pytest.raises(InputError, match="Pass the mask of 'action' as mask="):
            policy.act({"at": 0}, mask)
    for mask in ([0, 2, 1], [0.1, 0.2, 0.7], [0, np.nan, 1], np.uint8([0, 255, 0])):
        with pytest.raises(InputError, match="holds 1 or true to allow"):
            policy.act({"at": 0}, mask)


def test_forbidden_value_loses_against_any_logit():
    policy = policy_for(Spaces())
    policy.params["actor/head/action/bias"][:] = -1e12
    assert policy.act(np.zeros(3), mask=[0, 0, 1]) == 2
