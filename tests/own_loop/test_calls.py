"""The arguments and results of `act`, `observe`, `experience` and `update`, and calls that must be refused."""

import logging
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from agents import differences
from loops import CHOICE, VECTOR, create, whole_state

import rlcore
from rlcore import InputError

pytestmark = pytest.mark.quick

STATES = {
    "arm": {"angle": {"type": "float", "shape": 2}, "held": {"type": "bool"}},
    "day": {"type": "int", "num_values": 7},
}
ACTIONS = {
    "arm": {"grip": {"type": "int", "shape": 2, "num_values": 3}},
    "speed": {"type": "float", "min_value": 10, "max_value": 20},
    "stop": {"type": "bool"},
}
SHOWN = {"arm": {"angle": [0.5, -1], "held": 1}, "day": 3}
X = [0.1, 0.2, 0.3]


def plain(kind="ppo", **options):
    return create(kind, states=VECTOR, actions=CHOICE, **options)


def named(**options):
    return create(states=STATES, actions=ACTIONS, **options)


def batches(agent):
    """Takes the place of the update, and keeps the batches that it would have got."""
    found = []

    def update(state, memory, batch, *_):
        found.append(batch)
        return state, {"gradient_steps": np.ones(1)}

    agent._core.compiled = SimpleNamespace(update=update)
    return found


def test_actions_come_in_the_structure_of_their_specs_with_python_scalars():
    actions = named().act(SHOWN)
    assert [type(actions[name]) for name in ("speed", "stop")] == [float, bool]
    assert actions["arm"]["grip"].shape == (2,) and 10 <= actions["speed"] <= 20
    assert type(plain().act(X)) is int


def test_the_order_and_the_nesting_of_keys_do_not_matter():
    agent, reordered = named(), {"day": 3, "arm": {"held": True, "angle": np.array([0.5, -1])}}
    flat = {"day": 3, "arm/held": 1, "arm/angle": (0.5, -1)}
    first, *others = (agent.act(x, independent=True, query="probabilities") for x in (SHOWN, reordered, flat))
    for other in others:
        np.testing.assert_equal(other, first)
    specs = {"states": dict(reversed(STATES.items())), "actions": dict(reversed(ACTIONS.items()))}
    np.testing.assert_equal(create(**specs).act(SHOWN, independent=True, query="probabilities"), first)


@pytest.mark.parametrize("spelling", ["flat", "nested", "shared", "argument"])
def test_a_nested_action_obeys_its_mask(spelling):
    agent, mask = named(exploration=0.5), [[0, 0, 1], [1, 0, 0]]
    states, options = {
        "flat": (SHOWN | {"arm/grip_mask": mask}, {}),
        "nested": (SHOWN | {"arm": SHOWN["arm"] | {"grip_mask": mask}}, {}),
        "shared": (SHOWN | {"action_mask": {"arm": {"grip": mask}}}, {}),
        "argument": (SHOWN, {"mask": {"arm": {"grip": mask}}}),
    }[spelling]
    for _ in range(20):
        assert agent.act(states, **options)["arm"]["grip"].tolist() == [2, 0]
        agent.observe()
    assert agent.policy().act(states, **options)["arm"]["grip"].tolist() == [2, 0]


def test_an_unnamed_state_goes_under_state_beside_its_mask():
    agent, states = plain("dqn"), {"state": X, "action_mask": [0, 0, 1, 0]}
    assert agent.act(states) == agent.policy().act(states) == 2
    with pytest.raises(rlcore.InputError, match="Pass the mask"):
        agent.policy().act(X)


def test_a_list_of_states_gets_a_list_and_arrays_get_arrays():
    agent = named(parallel_interactions=3)
    listed = agent.act([SHOWN, SHOWN | {"arm/grip_mask": [[0, 1, 0]] * 2}], parallel=[2, 0])
    assert [type(actions["speed"]) for actions in listed] == [float, float]
    assert listed[1]["arm"]["grip"].tolist() == [1, 1]
    assert agent.observe([1, 2.0], [False, 2], parallel=[0, 2]) == 0
    columns = {"arm": {"angle": np.zeros((3, 2)), "held": [0, 1, 0]}, "day": np.arange(3)}
    actions, values = agent.act(columns, parallel=np.arange(3), query="value")
    assert (actions["arm"]["grip"].shape, actions["speed"].shape, values.shape) == ((3, 2), (3,), (3,))
    assert (agent.timesteps, agent.episodes, agent.recent_returns) == (2, 1, (2,))


def test_steps_of_episodes_out_of_step_reach_the_learner_whole_and_apart():
    agent = plain(parallel_interactions=2, rollout_steps=3, preprocessing=[{"type": "sequence", "length": 2}])
    found, shown = batches(agent), np.zeros(3)
    for index, number, terminal in [(0, 1, 0), (1, 11, 0), (0, 2, 2), (0, 3, 0), (1, 12, 1), (0, 4, 0)]:
        shown[:] = number  # the caller reuses its array
        agent.act(shown, parallel=index)
        updates = agent.observe(number / 2, terminal, parallel=index)
    (batch,) = found
    valid = batch.valid.T > 0
    assert updates == 1 and valid.sum(1).tolist() == [3, 2]
    assert batch.states["state"][..., 0].T[valid].tolist() == [1, 2, 3, 11, 12]
    assert batch.states["past/1/state"][..., 0].T[valid].tolist() == [1, 1, 3, 11, 11]
    assert batch.next_states["state"][..., 0].T[valid].tolist() == [2, 2, 4, 12, 12]
    assert batch.reward.T[valid].tolist() == [0.5, 1, 1.5, 5.5, 6]
    assert (batch.terminated + 2 * batch.truncated).T[valid].tolist() == [0, 2, 0, 0, 1]


def test_updates_that_count_episodes_can_use_the_latest_again():
    agent = plain(batch_episodes=3, update_episodes=1)
    found = batches(agent)
    for episode in range(5):
        agent.act(X)
        assert agent.observe(episode, 1) == (episode >= 2)
    assert [batch.reward[batch.valid > 0].tolist() for batch in found] == [[0, 1, 2], [1, 2, 3], [2, 3, 4]]


def test_independent_calls_change_nothing_and_are_deterministic_unless_asked():
    agent, other = plain(), plain()
    assert len({agent.act(X, independent=True) for _ in range(40)}) == 1
    assert len({agent.act(X, independent=True, deterministic=False) for _ in range(80)}) == 4
    for _ in range(20):
        assert agent.act(X) == other.act(X)
        agent.act(X, independent=True, deterministic=False)
        agent.observe(), other.observe()
    assert agent.timesteps == 20
    assert agent.act(X, deterministic=True) == agent.act(X, independent=True)


def test_explicit_internals_give_what_the_agents_own_do():
    agent = plain(recurrent="lstm", preprocessing=[{"type": "delta"}])
    internals = agent.initial_internals()
    for states in np.random.default_rng(0).normal(size=(4, 3)):
        _, internals, apart = agent.act(states, independent=True, internals=internals, query=["value", "probabilities"])
        np.testing.assert_equal(agent.act(states, query=["value", "probabilities"])[1], apart)
        agent.observe()
    with pytest.warns(rlcore.RlcoreWarning, match="has a memory"):
        agent.act(X, independent=True)


REFUSED = {
    "act twice": (lambda a: a.act(X), "act was called twice for parallel=0"),
    "act twice in a list": (lambda a: a.act([X, X], parallel=[1, 0]), "act was called twice for parallel=0"),
    "observe first": (lambda a: a.observe(1, parallel=1), "observe must follow an act for parallel=1"),
    "observe first in a list": (lambda a: a.observe([1, 1], parallel=[0, 1]), "must follow an act for parallel=1"),
    "index": (lambda a: a.act(X, parallel=2), "below parallel_interactions, which is 2"),
    "same index": (lambda a: a.act([X, X], parallel=[1, 1]), "different indices"),
    "rows": (lambda a: a.act([X, X], parallel=[1]), "states must have 1 rows"),
    "shape": (lambda a: a.act([1, 2], parallel=1), r"is not float\[3\]"),
    "nan state": (lambda a: a.act([0, np.nan, 0], parallel=1), r"step 3 \(parallel=1.*'state' is not finite"),
    "empty mask": (lambda a: a.act(X, mask=[0] * 4, parallel=1), r"step 3 .*action 'action' allows no value"),
    "empty next mask": (lambda a: a.observe(next_states=X, next_mask=[0] * 4), "allows no value"),
    "misspelt mask": (lambda a: a.act({"state": X, "actoin_mask": [1] * 4}, parallel=1), "'actoin_mask' is neither"),
    "nan reward": (lambda a: a.observe(np.nan), r"step 3 .*finite number"),
    "terminal": (lambda a: a.observe(1, 3), "terminal must be 0"),
    "internals": (lambda a: a.act(X, parallel=1, internals={}), "needs independent=True"),
    "query": (lambda a: a.act(X, parallel=1, query="valeu"), "Did you mean 'value'"),
    "query of another agent": (lambda a: a.act(X, parallel=1, query="q_values"), "no 'q_values' to query"),
    "query of observe": (lambda a: a.observe(query=["loss/valeu"]), "Did you mean 'loss/value'"),
    "experience in mid-episode": (lambda a: a.experience(X, 0, 1), "middle of an episode"),
    "bad step in a batch": (lambda a: a.experience([X, X], [0, 4], [1, 1], [0, 1], parallel=1), "Step 1 .* not exist"),
    "masked action": (lambda a: a.experience(X, 0, 1, mask=[0, 1, 1, 1], parallel=1), "its mask forbids"),
    "override": (lambda a: a.override("discount", 2), "between 0 and 1"),
    "override of no setting": (lambda a: a.override("batch_size", 2), "no setting 'batch_size'"),
    "override of what is left out": (lambda a: a.override("exploration", 0.1), "built without exploration"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refused_call_says_why_and_changes_nothing(case):
    agent, other = (plain(parallel_interactions=2) for _ in range(2))
    for each in (agent, other):
        for _ in range(3):
            each.act(X), each.observe(1)
        each.act(X)
    call, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        call(agent)
    for each in (agent, other):
        each.observe(1)
    assert agent.act([X, X], parallel=[0, 1]) == other.act([X, X], parallel=[0, 1])
    assert not differences(agent._collector.state_dict(), other._collector.state_dict())


def test_a_final_state_may_allow_no_action():
    agent = plain("dqn")
    agent.act(X)
    agent.observe(1, 1, next_states={"state": X, "action_mask": [0] * 4})
    assert np.isfinite(agent.update(query="loss/value")[1])


def test_reset_keeps_rewarded_steps_as_cut_short():
    agent = plain()
    found = batches(agent)
    for reward in (1, 2):
        agent.act(X), agent.observe(reward)
    agent.act(X)
    agent.reset()
    agent.act(X), agent.observe(3, 1), agent.update()
    batch, valid = found[0], found[0].valid > 0
    assert (batch.reward[valid].tolist(), batch.truncated[valid].tolist()) == ([1, 2, 3], [False, True, False])
    assert batch.age[valid].tolist() == [0, 1, 0]


@pytest.mark.parametrize(("kind", "recurrent"), [("ppo", "gru"), ("dqn", None)])
def test_single_steps_and_batches_that_span_episodes_are_the_same_experience(kind, recurrent):
    rng, steps = np.random.default_rng(0), 300
    columns = (
        rng.normal(size=(steps, 3)),
        rng.integers(4, size=steps),
        rng.normal(size=steps),
        rng.choice(3, steps, p=[0.9, 0.05, 0.05]),
    )
    single, batched = (plain(kind, recurrent=recurrent) for _ in range(2))
    with pytest.raises(InputError, match="nothing to learn from"):
        single.update()
    for row in zip(*columns, strict=True):
        single.experience(*row)
    batched.experience(*(column[:7] for column in columns))
    batched.experience(*(column[7:].tolist() for column in columns))
    before = whole_state(single)
    assert (single.timesteps, single.episodes, single.updates) == (steps, np.count_nonzero(columns[3]), 0)
    assert [agent.update() for agent in (single, batched, single, batched)] == [1] * 4
    assert differences(before, whole_state(single)) and not differences(whole_state(single), whole_state(batched))


@pytest.mark.parametrize("kind", ["ppo", "dqn"])
def test_an_agent_learns_from_experience_and_update_alone(kind):
    agent = plain(kind)
    for _ in range(30):
        actions = agent.act([X] * 32, parallel=[0] * 32, independent=True, deterministic=False)
        agent.experience([X] * 32, actions, [action == 2 for action in actions], [1] * 32)
        agent.update()
    assert agent.act(X, independent=True) == 2


def test_queries_describe_the_action_that_was_returned():
    agent = plain()
    action, (chances, log_prob, entropy, inputs) = agent.act(
        X, mask=[1, 0, 1, 1], query=["probabilities", "log_prob", "entropy", "inputs"]
    )
    assert chances[1] == 0 and chances.sum() == pytest.approx(1) and inputs.tolist() == pytest.approx(X)
    assert (log_prob, entropy) == pytest.approx((np.log(chances[action]), np.log(3)), abs=1e-3)


@pytest.mark.parametrize("kind", ["naf", "ddpg", "sac"])
def test_agents_for_floats_value_the_state_and_the_action(kind):
    agent = create(kind, states=VECTOR, actions={"type": "float", "shape": 2, "min_value": 0, "max_value": 1})
    _, (value, best) = agent.act(X, independent=True, query=["value", "q_values"])
    _, (same, explored) = agent.act(X, query=["value", "q_values"])
    assert value == best == same != explored


def test_observe_gives_the_losses_of_the_update_that_it_set_off():
    agent, answers = plain(), []
    for _ in range(64):
        agent.act(X)
        answers.append(agent.observe(1, query=["losses", "loss/value", "updates"]))
    assert answers[-2] == (0, [None, None, 0])
    updated, (losses, loss, updates) = answers[-1]
    assert (updated, updates, sorted(losses)) == (1, 1, ["loss/policy", "loss/value"]) and losses[
        "loss/value"
    ] == loss > 0


def test_schedules_can_be_read_and_overridden_and_the_override_is_saved(tmp_path):
    horizon = {"type": "linear", "initial": 1, "final": 5, "unit": "episodes", "duration": 4}
    agent, found = plain("dqn", horizon=horizon, exploration={"type": "linear", "initial": 1, "duration": 10}), []
    for _ in range(3):
        found.append((agent.act(X, query="exploration")[1], agent.observe(1, 1, query="horizon")[1]))
    assert found == [(1, 2), (0.9, 3), (0.8, 4)]
    with pytest.raises(InputError, match="horizon of at most 5"):
        agent.override("horizon", 6)
    agent.override("exploration", 0), agent.override("learning_starts", 0)
    agent.save(tmp_path)
    loaded = rlcore.Agent.load(tmp_path)
    assert len({loaded.act(X, independent=True, deterministic=False) for _ in range(40)}) == 1
    loaded.override("exploration", None)
    assert loaded.act(X, query="exploration")[1] == pytest.approx(0.7)


def test_an_overridden_learning_rate_reaches_the_update():
    agent = plain()
    agent.override("learning_rate", 0)
    before = agent.policy().params
    agent.experience([X, X], [0, 1], [0, 1], [1, 1]), agent.update()
    assert not differences(before, agent.policy().params)


def test_without_a_budget_a_default_learning_rate_does_not_fall_to_zero(caplog):
    assert rlcore.Agent.create("ppo", states=VECTOR, actions=CHOICE).settings.agent.learning_rate == 1e-3
    agent = plain(steps=10, learning_rate={"type": "linear", "initial": 1e-3})
    batches(agent)
    with caplog.at_level(logging.WARNING, "rlcore"):
        for _ in range(128):
            agent.act(X), agent.observe()
    assert caplog.text.count("fallen to 0") == 1


@pytest.mark.parametrize(("count", "steps"), [(1, 256), (4, 64)])
def test_a_preset_keeps_its_steps_between_updates_over_any_number_of_interactions(count, steps):
    settings = rlcore.Agent.create(environment="CartPole-v1", parallel_interactions=count).settings
    assert (settings.count, settings.rollout_steps, settings.agent.epochs) == (count, steps, 20)


def test_exploration_by_action_is_epsilon_for_choices_and_noise_in_its_own_units_for_floats():
    agent = named(exploration_by_action={"float": 0.5, "stop": 1.0}, initial_log_std=-20)
    actions = agent.act([SHOWN] * 2000, parallel=[0] * 2000, independent=True, deterministic=False)
    assert np.std([action["speed"] for action in actions]) == pytest.approx(0.5, rel=0.1)
    with pytest.raises(InputError, match=r"names \['sped'\]"):
        named(exploration_by_action={"sped": 0.5})


def test_states_beyond_their_bounds_get_one_warning():
    agent = create(states=VECTOR | {"min_value": 1, "max_value": 2}, actions=CHOICE, rollout_steps=2)
    batches(agent)
    with pytest.warns(rlcore.RlcoreWarning, match="'state' left its declared bounds") as caught:
        for step in range(8):
            assert step > 4 or not caught
            agent.act([1.5, 1.5, 1.5 + step // 4]), agent.observe()
    assert len(caught) == 1


def test_the_callers_own_environment_is_not_touched():
    from environments import Masked

    environment = Masked("observation")
    with mock.patch.object(environment, "reset", side_effect=AssertionError):
        agent = create(environment=environment)
    assert agent.act({"x": X, "action_mask": [0, 0, 0, 1]}) == 3


def test_threads_take_turns():
    agent = plain(parallel_interactions=4)
    found = batches(agent)

    def play(index):
        for _ in range(160):
            agent.act([index] * 3, parallel=index), agent.observe(index, 1, parallel=index)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(play, range(4)))
    assert (agent.timesteps, agent.updates) == (640, 10)
    assert all((batch.reward == np.arange(4))[batch.valid > 0].all() for batch in found)


def test_a_saved_agent_is_checked_and_trusted_with_no_folder_of_its_own(tmp_path):
    agent = plain(recorder=tmp_path / "traces")
    agent.save(tmp_path / "agent")
    (tmp_path / "traces").rmdir()
    assert rlcore.Agent.load(tmp_path / "agent").settings.training.recorder is None
    assert not (tmp_path / "traces").exists()
    with pytest.raises(rlcore.CheckpointError, match="other specs"):
        rlcore.Agent.load(tmp_path / "agent", "CartPole-v1")


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        ({"states": VECTOR}, "either states= and actions=, or environment="),
        ({"states": VECTOR, "actions": {"type": "int"}}, "actions: an int action needs num_values"),
        ({"states": {"a": VECTOR | {"minimum": 0}}, "actions": CHOICE}, "states/a: a spec has no 'minimum'"),
        ({"states": {"type": "text", "shape": 1}, "actions": CHOICE}, "bool, int or float, not 'text'"),
        ({"states": VECTOR | {"shape": -1}, "actions": CHOICE}, "shape needs whole numbers"),
        ({"states": VECTOR | {"max_value": [1, 2]}, "actions": CHOICE}, "one for each element"),
        ({"states": VECTOR, "actions": CHOICE, "gamma": 0.9}, "calls it agent.discount"),
    ],
)
def test_bad_specs_are_named(specs, message):
    with pytest.raises(InputError, match=message):
        rlcore.Agent.create("ppo", **specs)
