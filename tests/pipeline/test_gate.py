"""The gate on simulated episodes: how often luck passes it, and what its checks decide."""

import math

import numpy as np
import pytest
from scipy import stats

from flows.analysis.evidence import Played, weigh
from flows.analysis.gate import gate
from flows.analysis.statistics import mean_interval
from flows.experiment import from_sections
from flows.experiment.versions import experiment_for_gate
from rlcore.config.metrics import MetricSettings
from rlcore.evaluation.result import Evaluation

EPISODES, TRIALS = 100, 600
DRAWS = {
    "normal": (lambda rng, size: rng.normal(5, 2, size), 5),
    "skewed": (lambda rng, size: rng.lognormal(size=size), math.exp(0.5)),
    "counts": (lambda rng, size: rng.poisson(0.3, size), 0.3),
    "a flag": (lambda rng, size: rng.random(size) < 0.04, 0.04),
    "rare and large": (lambda rng, size: (rng.random(size) < 0.05) * rng.exponential(20, size), 1),
}
"""Costs, each with its true mean."""


def episodes(returns, smoke=(), identities=()):
    returns, metrics = tuple(map(float, returns)), {"smoke": tuple(smoke)} if len(smoke) else {}
    return Evaluation(returns, (), episode_metrics=metrics, split="test", identities=tuple(identities))


def at_most(limit):
    return {"smoke": MetricSettings(reduce="sum", at_most=limit)}


def judged(policy, limits=None, margin=0, **rivals):
    played = {role: Played(role, "", result) for role, result in rivals.items()}
    return gate(weigh(policy, played, limits or {}), margin, is_stochastic=True)


@pytest.mark.parametrize("kind", DRAWS)
def test_a_policy_that_only_equals_its_baseline_passes_at_most_one_time_in_twenty(kind):
    (draw, mean), rng = DRAWS[kind], np.random.default_rng(0)

    def passes():
        weather = rng.normal(0, 10, EPISODES)
        baseline = weather - mean + rng.normal(0, 0.1, EPISODES) * (kind != "a flag")
        return judged(episodes(weather - draw(rng, EPISODES)), baseline=episodes(baseline)).passed

    assert np.mean([passes() for _ in range(TRIALS)]) <= 0.05


@pytest.mark.parametrize("kind", DRAWS)
def test_a_policy_that_is_just_over_a_limit_passes_at_most_one_time_in_twenty(kind):
    (draw, mean), rng = DRAWS[kind], np.random.default_rng(0)
    policies = (episodes(rng.normal(size=EPISODES), draw(rng, EPISODES).astype(float)) for _ in range(TRIALS))
    assert np.mean([judged(policy, at_most(0.999 * mean)).passed for policy in policies]) <= 0.05


@pytest.mark.parametrize("days", [8, 50])
def test_replaying_a_small_test_set_is_no_new_evidence(days):
    rng, passed = np.random.default_rng(0), []
    for _ in range(TRIALS):
        drawn, (gain, smoke) = rng.integers(days, size=EPISODES), rng.normal(size=(2, days))
        policy, baseline = episodes(gain[drawn], smoke[drawn], drawn), episodes(0 * drawn, identities=drawn)
        passed.append([judged(policy, baseline=baseline).passed, judged(policy, at_most(-1e-3)).passed])
    assert np.mean(passed, 0).max() <= 0.05


def test_half_a_standard_deviation_on_both_counts_passes_nine_times_in_ten():
    draws = np.random.default_rng(0).normal(size=(200, 3, EPISODES))
    passed = [
        judged(episodes(10 * x + gain + 0.5, smoke), at_most(0.5), baseline=episodes(10 * x))
        for x, gain, smoke in draws
    ]
    assert np.mean([each.passed for each in passed]) >= 0.9


@pytest.mark.parametrize("events", [0, 3, 100])
def test_a_flag_has_the_exact_binomial_interval(events):
    exact = stats.binomtest(events, 100).proportion_ci()
    assert mean_interval([1] * events + [0] * (100 - events), 0.95) == pytest.approx(tuple(exact), abs=1e-6)


def player(mean, smoke=0.0):
    return episodes(mean + np.random.default_rng(mean).normal(0, 0.1, EPISODES), [0.0] * 99 + [smoke])


@pytest.mark.parametrize(
    ("policy", "options", "passed", "why"),
    [
        (player(2), {"baseline": player(1), "champion": player(1)}, True, "beats the champion"),
        (player(2), {"baseline": player(3), "champion": player(1)}, False, "does not clearly beat baseline"),
        (player(2), {"baseline": player(3), "margin": -5}, False, "does not clearly beat baseline"),
        (player(2), {"champion": player(3), "margin": -5}, True, "beats the champion"),
        (player(2), {"reference": player(3)}, True, "keeps a limit"),
        (player(2), {"baseline": "it failed"}, False, "cannot be compared with baseline: it failed"),
        (player(9, 200), {"champion": player(1)}, False, "breaks a limit: smoke is 2 "),
        (player(9, 90), {"champion": player(1)}, False, "does not clearly keep a limit"),
        (player(2), {"champion": player(9, 200)}, True, "The champion breaks a limit"),
        (player(2), {"champion": player(9, 200), "baseline": player(3)}, False, "beat baseline"),
        (player(2, math.nan), {}, False, "missing or NaN in 1 of 100"),
        (player(2, None), {}, False, "missing or NaN in 1 of 100"),
    ],
)
def test_each_check_decides_and_says_why(policy, options, passed, why):
    result = judged(policy, at_most(1), **options)
    assert result.passed == passed and why in result.why


def test_a_challenger_cannot_leave_out_the_champions_limits_baselines_or_test_data():
    strict = {"metrics": {"smoke": {"reduce": "sum", "at_most": 1}}, "baselines": {"rule": "rules:one"}}
    champion = from_sections({"environment": "CartPole-v1", "evaluation": {"test": "CartPole-v0"}, **strict})
    challenger = from_sections({"environment": "CartPole-v1", "metrics": {"smoke": {"reduce": "sum", "at_most": 9}}})
    for first, second in (champion, challenger), (challenger, champion):
        used = experiment_for_gate(first, second, challenger_is_newer=True)
        assert (used.metrics, used.baselines) == (champion.metrics, champion.baselines)
        assert used.environment_for(used.scoring_split).id == "CartPole-v0"
