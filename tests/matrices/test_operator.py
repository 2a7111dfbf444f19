"""`gauss_operator` in each of its forms, against the direct sum."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import eye_array
from scipy.sparse.linalg import LinearOperator, aslinearoperator, cg, eigsh, lsqr

from gpufgt import gauss_operator
from gpufgt._devices import CPU
from gpufgt.transform.operator import dense
from gpufgt.transform.operator.pinned import ExpansionPlan
from gpufgt.transform.operator.sparse import ball_radius
from tests.reference import assert_contract, direct_values

MEGABYTE = 1 << 20
FORMS = {
    # The form that must be chosen: points, dimensions, bandwidth, max_memory
    "DenseMatrix": (300, 5, 0.4, None),
    "SparseMatrix": (900, 2, 0.004, MEGABYTE),
    "PinnedExpansions": (3000, 2, 0.05, MEGABYTE),
    "FreshSums": (600, 4, 0.5, MEGABYTE),
}


def form_of(operator):
    return type(operator._forward).__name__


def matrix_of(sources, targets, bandwidth):
    return direct_values(sources, targets, np.eye(len(sources)), bandwidth)


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_products_and_adjoints_meet_the_contract(device, form, symmetric):
    count, dims, width, memory = FORMS[form]
    random, eps = np.random.default_rng(0), 1e-12 if device == "cpu" else 1e-7
    sources, bandwidth = 1e6 + random.random((count, dims)), width * np.linspace(1, 1.5, dims)
    targets = sources if symmetric else 1e6 + random.random((count - 101, dims))
    operator = gauss_operator(sources, targets, bandwidth=bandwidth, eps=eps, max_memory=memory, device=device)
    assert isinstance(operator, LinearOperator) and operator.shape == (len(targets), count)
    assert form_of(operator) == form
    for columns in ((), (5,)):
        weights, back = random.normal(size=(count, *columns)), random.normal(size=(len(targets), *columns))
        assert_contract(operator @ weights, sources, targets, weights, bandwidth, eps)
        assert_contract(operator.H @ back, targets, sources, back, bandwidth, eps)


@pytest.mark.parametrize(("dims", "width", "eps"), [(1, 1e-3, 1e-12), (2, 0.1, 1e-4), (2, 0.2, 1e-12), (3, 0.8, 1e-9)])
def test_pinned_points_in_many_jobs_and_tiles(dims, width, eps, monkeypatch):
    monkeypatch.setattr("gpufgt._cpu.sums.pinned._JOB_POINTS", 3000)
    random = np.random.default_rng(dims)
    sources, targets = random.normal(size=(2, 30_000, dims))
    sources[:9000], targets[:50] = sources[0], 40 + targets[:50]  # a pile that jobs must share, and lonely targets
    operator = ExpansionPlan(sources, targets, np.full(dims, width), eps, CPU).pinned(np.inf, 1 << 30)
    for weights in (random.normal(size=(30_000, 1)), random.random((30_000, 5)) * [1e-200, 1, 1e200, 0, -1]):
        assert_contract(operator.multiply(weights), sources, targets, weights, width, eps)


@pytest.mark.parametrize("count", [64, 65, 150])
def test_a_symmetric_matrix_in_strips(device, count, monkeypatch):
    monkeypatch.setattr(dense, "_STRIP_ENTRIES", 1)
    points = np.random.default_rng(count).random((count, 4))
    operator = gauss_operator(points, bandwidth=0.3, device=device)
    assert operator._forward.nbytes <= dense.dense_bytes(operator.shape, True) < 8 * count**2
    weights = np.random.default_rng(1).normal(size=(count, 6))
    np.testing.assert_allclose(operator @ weights, matrix_of(points, points, 0.3) @ weights, 0, 1e-13)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(1, 2500), st.floats(-3, 0.5), st.floats(-12, -2))
def test_any_cloud(seed, dims, count, log_width, log_eps):
    random, width, eps = np.random.default_rng(seed), 10**log_width, 10**log_eps
    sources = random.standard_t(random.choice([1, 30]), (count, dims)) / 4
    sources[random.random(count) < 0.05] = random.choice([0.0, 1e30, -1e300])
    targets = sources if seed % 2 else np.r_[sources[::3] + width * random.normal(size=dims), np.zeros((1, dims))]
    weights = random.normal(size=count) * 10.0 ** random.integers(-100, 100)
    with np.errstate(over="ignore"):
        operator = gauss_operator(sources, targets, bandwidth=width, eps=eps)
        assert_contract(operator @ weights, sources, targets, weights, width, eps)


@pytest.mark.parametrize("dims", [1, 2, 3, 8])
def test_a_shell_just_beyond_the_radius_stays_within_eps(dims):
    directions = np.random.default_rng(dims).normal(size=(4000, dims))
    shell = ball_radius(dims, 4000, 1e-4) * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    lost = direct_values(shell, np.zeros((1, dims)), None, 1.0)[0]
    highest = direct_values(shell, np.r_[shell[:100], 0.85 * shell[:100]], None, 1.0).max()
    assert 0.05e-4 < lost / highest <= 1e-4


@pytest.mark.parametrize(("count", "dims", "width"), [(300, 2, 0.1), (3000, 2, 0.002), (4000, 2, 0.5)])
def test_conjugate_gradients_reach_the_residual_that_they_report(count, dims, width):
    random = np.random.default_rng(0)
    points = random.random((count, dims))
    labels = np.sin(6 * points[:, 0]) + 0.3 * random.normal(size=count)
    system = gauss_operator(points, bandwidth=width) + aslinearoperator(1e-4 * eye_array(count))
    solution, failed = cg(system, labels, maxiter=20_000)
    residual = direct_values(points, points, solution, width) + 1e-4 * solution - labels
    assert not failed and np.linalg.norm(residual) <= 1.05e-5 * np.linalg.norm(labels)


def test_other_solvers_and_kinds_of_vector():
    random = np.random.default_rng(0)
    sources, targets, vector = random.random((30, 3)), random.random((200, 3)), random.normal(size=30)
    operator, matrix = gauss_operator(sources, targets, bandwidth=0.1), matrix_of(sources, targets, 0.1)
    np.testing.assert_allclose(lsqr(operator, matrix @ vector, atol=1e-14, btol=1e-14)[0], vector, 1e-6)
    highest = eigsh(gauss_operator(targets, bandwidth=0.1), 1)[0]
    np.testing.assert_allclose(highest, np.linalg.eigvalsh(matrix_of(targets, targets, 0.1))[-1])
    for given_as in (vector.tolist(), vector.astype(np.float32), vector * (1 + 2j), vector[:, None], np.arange(30)):
        np.testing.assert_allclose(operator @ given_as, matrix @ given_as, 0, 1e-13)
        np.testing.assert_allclose(operator.matvec(given_as), matrix @ given_as, 0, 1e-13)
    np.testing.assert_allclose(targets[:, 0] @ operator, targets[:, 0] @ matrix)
    np.testing.assert_allclose((operator.T @ operator) @ vector, matrix.T @ matrix @ vector)


def test_arrays_on_a_card_stay_there(cuda):
    points, weights = np.random.default_rng(0).random((50, 2)), np.arange(50.0)
    operator = gauss_operator(cuda.asarray(points, np.float64), bandwidth=0.2)
    product = operator @ cuda.asarray(weights)
    assert isinstance(product, cuda.ndarray)
    assert_contract(product, points, points, weights, 0.2, 1e-12)
    np.testing.assert_array_equal(operator.matvec(weights), product.get())


@pytest.mark.parametrize(("span", "width"), [(10**6, 10**5), (10**6, 300), (10**17, 10**16), (10**17, 300)])
def test_long_integers_lose_nothing(span, width):
    random = np.random.default_rng(0)
    offsets = random.integers(span, size=400).repeat(2) + random.integers(2 * width, size=800)
    weights = random.normal(size=800)
    wanted = np.exp(-0.5 * ((offsets[:, None] - offsets) / width) ** 2) @ weights
    times = (1_700_000_000 * 10**9 + offsets).astype("datetime64[ns]")
    np.testing.assert_allclose(gauss_operator(times, bandwidth=np.timedelta64(width, "ns")) @ weights, wanted, 0, 1e-11)


def test_tables_go_by_name_and_are_copied():
    values = np.random.default_rng(0).random((40, 2))
    table, wanted = pd.DataFrame(values, columns=["a", "b"], copy=False), matrix_of(values, values[:9], [0.1, 0.3])
    operator = gauss_operator(table, table[["b", "a"]][:9], bandwidth={"b": 0.3, "a": 0.1})
    values[:] = 0
    for each in (operator, pickle.loads(pickle.dumps(operator))):
        np.testing.assert_allclose(each @ np.eye(40), wanted, 1e-12)


def test_both_directions_keep_to_one_budget():
    sources, targets = np.random.default_rng(0).random((2, 5000, 2))
    operator = gauss_operator(sources, targets, bandwidth=0.003, max_memory=MEGABYTE)
    assert_contract(operator.rmatvec(sources[:, 0]), targets, sources, sources[:, 0], 0.003, 1e-12)
    assert MEGABYTE / 2 < operator._forward.nbytes + operator._backward.__self__.nbytes <= MEGABYTE


def test_empty_sides():
    points = np.ones((3, 2))
    assert (gauss_operator(points[:0], points, bandwidth=1) @ np.zeros(0)).tolist() == [0, 0, 0]
    assert (gauss_operator(points, points[:0], bandwidth=1) @ np.ones(3)).shape == (0,)
    assert (gauss_operator(points, bandwidth=1) @ np.ones((3, 0))).shape == (3, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gauss_operator([0, np.nan], bandwidth=1), "sources must be finite, but row 1"),
        (lambda: gauss_operator([0, 1], [[0, 1]], bandwidth=1), r"targets must have shape \(n, 1\)"),
        (lambda: gauss_operator([0, 1], bandwidth=0), "bandwidth must be positive"),
        (lambda: gauss_operator([0, 1], bandwidth=1, eps=0), "eps must lie between"),
        (lambda: gauss_operator([0, 1], bandwidth=1, max_memory=5), "max_memory must be"),
        (lambda: gauss_operator([0, 1], bandwidth=1) @ np.ones(3), r"the vector must have shape \(2,\)"),
        (lambda: gauss_operator([0, 1], bandwidth=1) @ np.array([1, np.inf]), "the vector must be finite, but row 1"),
        (lambda: gauss_operator([0, 1], bandwidth=1) @ np.ma.array([1, 2], mask=[0, 1]), "masked entries"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
