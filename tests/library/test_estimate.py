"""Estimates from a log, against values that are known."""

import numpy as np
import pandas as pd
import pytest
from logs import DAYS, SECTION, store_log, store_section

from rlcore.config.dataset import DatasetSettings
from rlcore.datasets import load_dataset
from rlcore.evaluation.estimate import estimate_return


def estimate(section, rule):
    dataset = load_dataset(settings := DatasetSettings(**section))
    choose = lambda rows: {"action": rule(*dataset.states["state"][rows].T)}  # noqa: E731
    return estimate_return(choose, dataset, dataset.split(settings)[1])


def when_cheap(stock, price):
    return (price < 0.5).astype(int)


WHEN_CHEAP = (DAYS - 1) * 0.5 * 0.6 - DAYS * 0.125


@pytest.mark.parametrize(("propensity", "method"), [(None, "fitted Q evaluation"), ("p", "doubly robust")])
def test_an_estimate_covers_the_true_return_and_tells_a_gain_from_a_loss(propensity, method, tmp_path):
    section = store_section(tmp_path, store_log(4000), propensity=propensity)
    found = estimate(section, when_cheap)
    assert (found.reliable, found.method, found.episodes) == (True, method, pytest.approx(800, abs=2))
    low, high = found.return_interval
    assert low < WHEN_CHEAP < high < low + 0.5 and found.difference_interval[0] > 0
    assert found.logged_return == pytest.approx(store_log().profit.sum() / 1500, abs=0.1)
    assert estimate(section, lambda stock, price: (price > 0.5).astype(int)).difference_interval[1] < 0


def test_float_actions_in_a_stream_are_estimated_only_near_the_logged_ones(tmp_path):
    rng = np.random.default_rng(0)
    price, order = rng.random(20_000), rng.normal(0, 0.15, 20_000).clip(-1, 1)
    stock = np.roll(order, 1)
    pd.DataFrame({"stock": stock, "price": price, "order": order, "profit": 1 + 2 * stock - order * price}).to_parquet(
        path := tmp_path / "log.parquet"
    )
    section = SECTION | {"path": path, "episode": None, "action_range": [-1, 1]}
    near, far = (estimate(section, lambda stock, price, x=x: np.full((len(price), 1), x)) for x in (0.15, 0.9))
    assert near.reliable and near.return_mean == pytest.approx(100 + 0.15 * (2 * 99 - 50), abs=2)
    assert not far.reliable and "strays from the log" in far.why


@pytest.mark.parametrize(
    ("logged", "chosen"),
    [
        (lambda price, rng: rng.choice([-0.8, 0.8], (5000, 1)), [0.3]),
        (lambda price, rng: rng.uniform(-1, 1, (5000, 1)) * (price[:, None] < 0.5), [0.6]),
        (lambda price, rng: rng.normal(0, 0.1, (5000, 12)), [0.55] + [0] * 11),
        (lambda price, rng: rng.uniform(-0.002, 0.002, (5000, 1)), [0.03]),
    ],
    ids=["between two levels", "in half of the states", "in one of many columns", "a narrow band of the range"],
)
def test_a_float_action_that_the_log_lacks_is_a_stray(logged, chosen, tmp_path):
    rng, names = np.random.default_rng(0), [f"order {index}" for index in range(len(chosen))]
    log = pd.DataFrame(logged(price := rng.random(5000), rng), columns=names)
    log = log.assign(week=np.arange(5000) // 5, stock=0, price=price, profit=log[names[0]])
    section = store_section(tmp_path, log, mask=[], actions=names, action_range=[-1, 1])
    found = estimate(section, lambda stock, price: np.tile(chosen, (len(price), 1)))
    assert not found.reliable and "strays from the log" in found.why


def test_a_settlement_in_the_last_row_of_a_cut_episode_counts(tmp_path):
    order = np.random.default_rng(0).integers(2, size=(3000, 5))
    stock, day = np.cumsum(order, 1) - order, np.tile(np.arange(5), (3000, 1))
    log = {"stock": stock, "price": day, "order": order, "profit": order - 3 * (stock - 2) * (day == 4)}
    log = pd.DataFrame({name: x.ravel() for name, x in log.items()}).assign(week=np.arange(15_000) // 5)
    found = estimate(store_section(tmp_path, log, mask=[], action_values=2), lambda stock, day: np.ones(len(day), int))
    assert found.return_mean == pytest.approx(-1, abs=0.5)


def test_a_fixed_last_step_that_the_observation_hides_is_no_chance_of_ending(tmp_path):
    log = store_log(3000).assign(done=lambda x: np.arange(len(x)) % DAYS // (DAYS - 1), profit=lambda x: x.profit + 3)
    found = estimate(store_section(tmp_path, log, terminated="done"), when_cheap)
    assert found.reliable and found.return_mean == pytest.approx(3 * DAYS + WHEN_CHEAP, abs=0.2)


@pytest.mark.parametrize(
    ("log", "settings", "why"),
    [
        (store_log(noise=0), {}, "strays from the log"),
        (store_log(50), {}, "needs 20 held-out episodes, and there are 10"),
        (store_log(30), {"episode": None}, "needs 20 held-out episodes"),
        (store_log(), {"held_out": 0}, "and there are 0"),
    ],
)
def test_a_guess_is_not_called_reliable(log, settings, why, tmp_path):
    found = estimate(store_section(tmp_path, log, **settings), when_cheap)
    assert not found.reliable and why in found.why


def test_the_methods_disagree_if_the_logger_knew_more_than_the_observations(tmp_path):
    rng = np.random.default_rng(0)
    is_busy, is_usual = rng.random((2, 5000)) < [[0.5], [0.8]]
    order = (is_busy == is_usual).astype(int)
    log = {"week": np.arange(5000), "stock": 0, "price": rng.random(5000), "order": order, "profit": 10 * is_busy}
    log = pd.DataFrame(log | {"p": np.where(is_usual, 0.8, 0.2), "done": 1})
    section = store_section(tmp_path, log, mask=[], action_values=2, terminated="done", propensity="p")
    found = estimate(section, lambda stock, price: np.ones(len(price), int))
    assert not found.reliable and "disagree" in found.why and found.return_mean == pytest.approx(5, abs=1)


def test_a_policy_that_would_outlast_every_logged_episode_is_not_called_reliable(tmp_path):
    lengths = np.random.default_rng(0).geometric(0.3, 1000)
    week = np.repeat(np.arange(1000), lengths)
    done = (np.diff(week, append=1000) > 0).astype(int)
    log = pd.DataFrame({"week": week, "stock": 0, "price": week % 7, "order": done, "profit": 1, "done": done})
    section = store_section(tmp_path, log, mask=[], action_values=2, terminated="done")
    found = estimate(section, lambda stock, price: np.zeros(len(price), int))
    assert not found.reliable and "outlast" in found.why
