"""The weight solver, against the dense matrix that it never builds."""

import tracemalloc

import numpy as np
import pytest
from scipy import special

from ebpipe.core.errors import InputError
from ebpipe.core.families import Atoms, Gammas, Normals
from ebpipe.core.fitting import evidence
from ebpipe.core.fitting.evidence import Evidence
from ebpipe.core.fitting.sample import Sample
from ebpipe.core.fitting.solver import maximise, solve_weights
from ebpipe.core.likelihoods import Binomial, Normal, Poisson, StudentT


def solve(components, data, pseudo_counts=None):
    return solve_weights(components, Sample(data, None, slice(None)), pseudo_counts)


def problem(kind, n, seed=0):
    random = np.random.default_rng(seed)
    se = random.uniform(0.5, 2, n)
    x = np.where(random.random(n) < 0.8, 0, 2 * random.standard_t(3, n)) + se * random.normal(size=n)
    counts = Poisson.of(random.poisson(se * random.gamma(2, 2, n)), se)
    trials = random.integers(0, 60, n)
    scales = np.append(0, np.geomspace(0.05, 100, 20))[:, None]
    even = Atoms(np.linspace(x.min(), x.max(), 100)[:, None])
    return {
        "normal": (even, Normal(x, se)),
        "t": (even, StudentT.of(x, se, random.choice([1, 5, np.inf], n))),
        "poisson": (Atoms(np.linspace(0, 30, 100)[:, None]), counts),
        "binomial": (
            Atoms(np.linspace(0, 1, 100)[:, None]),
            Binomial.of(random.binomial(trials, random.beta(0.3, 0.5, n)), trials),
        ),
        "normals": (Normals(0 * scales, scales), Normal(x, se)),
        "gammas": (Gammas(np.full((20, 1), 4.0), 1 / scales[1:]), counts),
    }[kind]


def dense_certificate(components, data, weights, counts=0.0):
    logs = components.log_evidence(data)
    marginal = special.logsumexp(logs, b=weights[:, None], axis=0)
    gradient = np.exp(logs - marginal).sum(axis=1) + counts / np.maximum(weights, 1e-300)
    return marginal.sum(), gradient.max() / (len(data) + np.sum(counts)) - 1


@pytest.mark.parametrize("n", [50, 9000])
@pytest.mark.parametrize("kind", ["normal", "t", "poisson", "binomial", "normals", "gammas"])
def test_the_certificate_holds_on_the_exact_rows(kind, n):
    components, data = problem(kind, n)
    solution = solve(components, data)
    log_likelihood, gap = dense_certificate(components, data, solution.weights)
    assert solution.converged
    assert gap <= 1e-6
    assert solution.optimality_gap == pytest.approx(gap, abs=1e-10)
    assert solution.log_likelihood == pytest.approx(log_likelihood, rel=1e-11)
    assert solution.weights.min() >= 0
    assert solution.weights.sum() == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("start", [None, [0, 1], [1, 0]])
def test_a_component_of_weight_zero_is_checked_too(start):
    table = np.log([[1, 1, 0.2], [0.2, 0.2, 1]])
    solution = maximise(Evidence.of_table(table, np.ones(3)), start=start and np.array(start))
    assert solution.weights == pytest.approx([0.75, 0.25], abs=1e-8)


def test_a_start_that_rules_rows_out_is_left_behind():
    atoms, data = Atoms(np.array([[0.0], [1e3]])), Normal.of([0, 0, 0, 1e3])
    found = maximise(Evidence.of(atoms, data, np.ones(4)), start=np.array([0, 1.0]))
    assert found.weights == pytest.approx([0.75, 0.25])


def test_pseudo_counts_are_units_known_to_be_from_their_component():
    atoms, data = Atoms(np.array([[0.0], [50], [100]])), Normal.of([0, 50, 50])
    solution = solve(atoms, data, pseudo_counts=np.array([5.0, 0, 2]))
    assert solution.weights == pytest.approx([0.6, 0.2, 0.2])

    components, data = problem("normals", 5000)
    counts = np.append(9, np.geomspace(1e-6, 1, 20))
    weights = solve(components, data, pseudo_counts=counts).weights
    assert dense_certificate(components, data, weights, counts)[1] <= 1e-6


def test_an_impossible_row_is_refused():
    with pytest.raises(InputError, match="impossible at every point"):
        solve(Atoms(np.array([[0.0], [1.0]])), Binomial.of([1], [2]))


def test_threads_change_nothing_and_no_matrix_is_held(monkeypatch):
    _, data = problem("normal", 60_000)
    atoms = Atoms(np.linspace(-10, 10, 300)[:, None])
    monkeypatch.setattr(evidence, "KEPT_CELLS", 1)
    monkeypatch.setattr(evidence, "thread_count", lambda: 3)
    threaded = solve(atoms, data)
    monkeypatch.setattr(evidence, "thread_count", lambda: 1)
    tracemalloc.start()
    alone = solve(atoms, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(alone.weights, threaded.weights)
    assert alone.converged
    assert peak < 8 * len(data) * 300 / 4
