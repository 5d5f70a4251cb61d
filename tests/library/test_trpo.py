"""TRPO's step and its second-order parts, against explicit matrices."""

import numpy as np
import pytest
from library.kit import algorithm_on
from library.step_kit import MIXED, changed_parts, hyper_of, played, shaken, tensors
from scipy import special

from rlcore import InputError
from rlcore.ops import tf
from rlcore.ops.random import TensorRandom
from rlcore.ops.second_order import backtrack, conjugate_gradient, hessian_product
from rlcore.ops.tensors import from_vector, to_vector
from rlcore.policy.arrays import NUMPY
from rlcore.policy.modules import ForwardPass

pytestmark = pytest.mark.quick

NETWORKS = {"dense": {"hidden": [3]}, "recurrent": {"hidden": [], "recurrent": "gru", "recurrent_size": 2}}


def setting(network="dense", **agent):
    algorithm = algorithm_on(MIXED, type="trpo", network=NETWORKS[network], **agent)
    state = shaken(algorithm)
    return algorithm, tensors(state), played(algorithm, state)


def vector_of(algorithm, state):
    return to_vector(state[name] for name in algorithm.shapes)


def policies(algorithm, vector, batch):
    """In NumPy and double precision."""
    params = {name: part.numpy() for name, part in from_vector(np.float64(vector), algorithm.shapes).items()}
    first = np.pad(batch.done[:-1], [(1, 0), (0, 0)])
    p = ForwardPass(NUMPY, params, first.shape, {name: x[0] for name, x in batch.internals.items()}, first)
    return algorithm.actor.distributions(p, batch.states, batch.masks)


def mean_of(parts, batch):
    """Over the valid steps, of the sum over all elements."""
    return np.average(sum(x.reshape(*batch.valid.shape, -1).sum(-1) for x in parts), weights=batch.valid)


def fisher_matrix(algorithm, start, batch):
    """The mean of J' M J, with J the Jacobian of the distributions' parameters and M their Fisher information."""

    def parameters(vector):
        d = policies(algorithm, vector, batch)
        parts = d["flag"].logit, d["pick"].logits, d["push"].mean, d["push"].log_std + 0 * d["push"].mean
        return np.concatenate(parts, -1).reshape(-1, 8)

    steps = 1e-5 * np.eye(len(start))
    jacobians = np.stack([parameters(start + step) - parameters(start - step) for step in steps], -1) / 2e-5
    total = 0
    for x, jacobian, valid in zip(parameters(start), jacobians, batch.valid.ravel(), strict=True):
        flag, pick = special.expit(x[0]), special.softmax(x[1:4])
        information = np.diag([flag * (1 - flag), *pick, *np.exp(-2 * x[6:]), 2, 2])
        information[1:4, 1:4] -= np.outer(pick, pick)
        total += valid * jacobian.T @ information @ jacobian
    return total / batch.valid.sum()


def arrays(batch):
    return tf.nest.map_structure(np.asarray, batch)


@pytest.mark.parametrize("network", NETWORKS)
def test_fisher_product_equals_the_explicit_matrix(network):
    algorithm, state, batch = setting(network)
    start, kl = vector_of(algorithm, state), algorithm.divergence(state, batch)
    matrix = fisher_matrix(algorithm, np.float64(start), arrays(batch))
    for vector in np.random.default_rng(0).standard_normal((3, len(start)), np.float32):
        np.testing.assert_allclose(hessian_product(kl, start, vector), matrix @ vector, 1e-3, 1e-4)


def gain_and_kl(algorithm, before, after, batch):
    batch = arrays(batch)
    old, new = (policies(algorithm, vector, batch) for vector in (before, after))
    log_ratios = [new[n].log_prob(x) - old[n].log_prob(x) for n, x in batch.actions.items()]
    ratio = np.exp(sum(x.reshape(*batch.valid.shape, -1).sum(-1) for x in log_ratios))
    gain = mean_of([(ratio - 1) * batch.extras["advantage"]], batch)
    return gain, mean_of([old[name].kl(new[name]) for name in old], batch)


@pytest.mark.parametrize(
    ("network", "distribution", "max_kl"),
    [
        ("dense", "gaussian", 0.01),
        ("dense", "gaussian", 2),
        ("dense", "beta", 0.1),
        ("dense", "squashed_gaussian", 0.1),
        ("recurrent", "gaussian", 0.01),
    ],
)
def test_step_improves_the_objective_and_uses_its_bound_without_passing_it(network, distribution, max_kl):
    agent = {"normalize_advantages": False, "conjugate_gradient_steps": 3, "critic_steps": 2}
    algorithm, state, batch = setting(network, distribution=distribution, max_kl=max_kl, **agent)
    after, metrics = algorithm.step(state, batch, tensors(hyper_of(algorithm)), TensorRandom(0))
    gain, kl = gain_and_kl(algorithm, vector_of(algorithm, state), vector_of(algorithm, after), batch)
    assert gain > 0 and 0.2 * max_kl < kl <= max_kl
    np.testing.assert_allclose(metrics["policy/kl"], kl, 1e-3)
    assert {"actor", "critic"} < changed_parts(state, after)


def test_step_is_the_damped_natural_gradient():
    algorithm, state, batch = setting(normalize_advantages=False, damping=0.5, conjugate_gradient_steps=12)
    after, metrics = algorithm.update_policy(state, batch, tensors(hyper_of(algorithm)))
    start = np.float64(vector_of(algorithm, state))
    slope = np.array([gain_and_kl(algorithm, start, start + step, batch)[0] for step in 1e-6 * np.eye(len(start))])
    natural = np.linalg.solve(fisher_matrix(algorithm, start, arrays(batch)) + 0.5 * np.eye(len(start)), slope / 1e-6)
    full = natural * np.sqrt(2 * 0.01 / (natural @ slope / 1e-6))
    np.testing.assert_allclose(
        vector_of(algorithm, after) - start, float(metrics["policy/step_share"]) * full, atol=1e-4
    )
    assert metrics["policy/step_share"] > 0 and changed_parts(state, after) == {"actor"}


@pytest.mark.parametrize(("advantage", "max_kl"), [(0, 0.01), (1, 1e4)], ids=["no slope", "far too long"])
def test_failed_line_search_leaves_the_policy_as_it_was(advantage, max_kl):
    algorithm, state, batch = setting(max_kl=max_kl, line_search_steps=2, conjugate_gradient_steps=2)
    batch = batch._replace(extras=batch.extras | {"advantage": advantage * batch.extras["advantage"]})
    after, metrics = algorithm.update_policy(state, batch, tensors(hyper_of(algorithm)))
    assert not changed_parts(state, after) and metrics["policy/step_share"] == metrics["policy/kl"] == 0
    assert np.isfinite(list(metrics.values())).all()


@pytest.mark.parametrize("steps", [3, 20])
def test_conjugate_gradients_solve_a_small_system_and_stay_there(steps):
    matrix = np.float32([[4, 1, 0], [1, 3, -1], [0, -1, 2]])
    x, curvature = conjugate_gradient(lambda v: tf.linalg.matvec(matrix, v), tf.constant([2.0, -8, 8]), steps)
    np.testing.assert_allclose([*x, curvature], [1, -2, 3, 42], 1e-4)


@pytest.mark.parametrize(("tries", "wanted"), [(3, [0.64, 6.4]), (2, [0, -1])])
def test_line_search_takes_the_first_share_that_passes(tries, wanted):
    found = backtrack(lambda share: (tf.less(share, 0.7), 10 * share), tf.constant(-1.0), tf.constant(float(tries)))
    np.testing.assert_allclose(found, wanted, 1e-6)


def test_weights_are_read_and_set_as_one_flat_vector():
    algorithm, state, _ = setting("recurrent")
    vector = vector_of(algorithm, state)
    assert vector.shape == (sum(np.size(value) for name, value in state.items() if name.startswith("actor/")),)
    assert not changed_parts(state, state | from_vector(vector, algorithm.shapes))
    numbers = tf.range(len(vector), dtype=tf.float32)
    np.testing.assert_array_equal(vector_of(algorithm, from_vector(numbers, algorithm.shapes)), numbers)


def test_shared_torso_is_refused():
    with pytest.raises(InputError, match="cannot share"):
        algorithm_on(MIXED, type="trpo", network={"shared": True})
