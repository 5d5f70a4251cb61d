"""When a comparison names a winner, and what it counts."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from flows.analysis.ranking import Result, rank
from flows.analysis.scores import chance_of_improvement, iqm, iqm_interval, verdict
from flows.experiment import from_sections
from flows.experiment.groups import group_of

SCORES = {
    "normal": lambda rng, size: rng.normal(900, 30, size),
    "skewed": lambda rng, size: -rng.lognormal(size=size),
    "heavy tails": lambda rng, size: rng.standard_t(2, size),
    "a ceiling": lambda rng, size: np.minimum(500, rng.normal(500, 100, size)),
    "solved or not": lambda rng, size: rng.choice([20, 500], size) + rng.normal(0, 5, size),
}


def winners(draws):
    return [verdict({str(place): scores for place, scores in enumerate(groups)}).winner for groups in draws]


@pytest.mark.parametrize("groups", [2, 10])
@pytest.mark.parametrize("kind", SCORES)
def test_equal_groups_of_five_seeds_get_a_winner_at_most_one_time_in_twenty(kind, groups):
    draws = SCORES[kind](np.random.default_rng(0), (3000 if groups == 2 else 500, groups, 5))
    assert np.mean([winner is not None for winner in winners(draws)]) <= 0.05


def test_three_standard_deviations_are_found_nine_times_in_ten():
    draws = np.random.default_rng(0).normal([[900], [990]], 30, (1000, 2, 5))
    found = winners(draws)
    assert found.count("1") >= 900 and "0" not in found


@pytest.mark.parametrize(
    ("scores", "kind"),
    [
        ({"a": [500] * 5, "b": [500] * 5}, "no detectable difference"),
        ({"a": [0.1 + 0.2] * 5, "b": [0.3] * 5}, "no detectable difference"),
        ({"a": [0] * 3, "b": [0] * 3}, "no detectable difference"),
        ({"a": [500] * 3, "b": [9] * 3}, "winner"),
        ({"a": [500, 499], "b": [9, 10, 11]}, "too few seeds"),
        ({"a": [500, 499, 498], "b": [9]}, "too few seeds"),
        ({"a": [500, 499, 498], "b": [499, 498, 497], "c": [9, 9, 9]}, "no detectable difference"),
        ({"a": [1, 2, 3]}, "nothing to compare"),
    ],
)
def test_the_verdict_at_the_edges(scores, kind):
    found = verdict(scores)
    assert (found.kind, found.winner) == (kind, "a" if kind == "winner" else None)


def test_settings_do_not_win_by_their_survivors():
    scores = {"risky": [500, 499, 498], "safe": [400, 410, 420]}
    assert verdict(scores).winner == "risky"
    assert verdict(scores, {"risky": 4}).winner is None


def test_the_statistics_have_their_textbook_values():
    assert iqm([0, 1, 2, 3, 4, 5, 6, 1000]) == 3.5
    assert chance_of_improvement([1, 3], [1, 2]) == (0.5 + 0 + 1 + 1) / 4
    scores = stats.norm.ppf(np.linspace(0.005, 0.995, 100))
    assert iqm_interval(scores) == pytest.approx((-0.27, 0.27), abs=0.03)  # That of the median is 0.25 each way.


@pytest.mark.parametrize("seeds", [10, 13, 40])
@pytest.mark.parametrize("kind", [*SCORES, "often fails"])
def test_the_interval_covers_95_in_100_or_there_is_none(kind, seeds):
    draw = SCORES.get(kind, lambda rng, size: np.where(rng.random(size) < 0.3, 20, 500))
    rng = np.random.default_rng(0)
    truth = iqm(draw(rng, 200_000))
    assert np.mean([low <= truth <= high for low, high in map(iqm_interval, draw(rng, (1000, seeds)))]) >= 0.95
    assert iqm_interval(draw(rng, 3)) is iqm_interval(draw(rng, 9)) is None


def group(environment="CartPole-v1", **sections):
    return group_of(from_sections({"environment": environment, **sections}, []))


def result(of, seed, score, state="finished"):
    return Result(f"{of.digest}/{seed}/{score}", of, seed, state, score, 100, 1.0, "[]", {"agent.discount": "0.98"})


def test_a_group_is_what_is_learned_and_not_where_or_with_which_seed():
    plain = group()
    assert group(training={"seed": 7, "device": "cpu"}, tracking={"video": False}, name="other") == plain
    assert (plain.name, group(agent={"discount": 0.5}).name) == ("ppo", "ppo discount=0.5")
    others = group(agent={"discount": 0.5}), group(training={"steps": 5000}), group(agent="dqn")
    assert len({each.digest for each in (plain, *others)}) == 4
    assert {each.environment_digest for each in others} == {plain.environment_digest}
    assert group({"id": "CartPole-v1", "max_episode_steps": 50}).environment_digest != plain.environment_digest


def test_failed_runs_are_counted_and_a_repeated_seed_is_no_new_evidence():
    plain, other = group(), group(agent={"discount": 0.5})
    runs = [result(plain, 0, score) for score in (500, 499, 498)]
    runs += [result(plain, 1, np.nan, "failed"), result(plain, 2, np.nan, "running")]
    runs += [result(other, 0, np.nan, "failed"), *(result(other, seed, 10 + seed) for seed in range(3))]
    (ranking,) = rank(runs)
    first, second = ranking.groups
    assert (first.returns, first.not_counted) == ((500,), "1 failed, 1 running, 2 repeated")
    assert (second.returns, second.not_counted) == ((10, 11, 12), "1 repeated")
    assert [each.settings for each in ranking.groups] == [{"agent.discount": "0.98"}, {"agent.discount": "0.5"}]
    assert ranking.verdict.kind == "too few seeds"


def test_a_run_without_a_fingerprint_joins_those_whose_files_are_older_than_itself():
    unknown, known = group(), replace(group(), fingerprint="a", modified=100.0)
    runs = [result(known, 0, 1), *(replace(result(unknown, t, t), start_time=1000 * t) for t in (101, 99))]
    assert [each.groups[0].returns for each in rank(runs)] == [(1, 101), (99,)]


def test_environments_are_not_ranked_against_each_other():
    runs = [result(group(name), seed, score + seed) for name, score in SIZES.items() for seed in range(5)]
    assert [(each.environment, each.verdict.kind) for each in rank(runs)] == [(n, "nothing to compare") for n in SIZES]


SIZES = {"CartPole-v1": 500, "Acrobot-v1": -80}
