"""PyTorch's own transformations, against the same ones of a dense sum."""

import pytest
import torch
from torch.func import grad, hessian, jacfwd, jacrev, vmap

from gpufgt.transform.frameworks.in_torch import OPERATOR
from tests.frameworks.dense import assert_close, both, problem, tracked

EVERY = (0, 1, 2, 3)


def leaves(tree):
    return [tree] if torch.is_tensor(tree) else [leaf for branch in tree for leaf in leaves(branch)]


def tensors(count=4, dims=2):
    return [torch.tensor(array) for array in problem(count, dims)]


def loss_of(function):
    return lambda *arguments: function(*arguments).sin().sum()


@both
@pytest.mark.parametrize(
    "transformation",
    [
        lambda f: jacrev(f, EVERY),
        lambda f: jacfwd(f, EVERY),
        lambda f: hessian(loss_of(f), EVERY),
        lambda f: jacrev(jacrev(loss_of(f), EVERY), EVERY),
        lambda f: jacfwd(jacfwd(f, EVERY), EVERY),
        lambda f: jacrev(jacfwd(loss_of(f), (0, 3)), (1, 2)),
        lambda f: lambda *given: torch.autograd.functional.hvp(loss_of(f), given, given),
    ],
    ids=["jacrev", "jacfwd", "hessian", "rev-rev", "fwd-fwd", "rev-fwd", "hvp"],
)
def test_jacobians(function, reference, transformation):
    assert_close(*(leaves(transformation(f)(*tensors())) for f in (function, reference)), 1e-9)


@both
@pytest.mark.parametrize("mapped", [(0,), (1,), (2,), (3,), EVERY])
def test_vmap(function, reference, mapped):
    given = [torch.stack([x, 1.1 * x, x + 0.2], dim=1) if i in mapped else x for i, x in enumerate(tensors())]
    axes = tuple(1 if i in mapped else None for i in EVERY)

    def results(f):
        each_own = vmap(grad(loss_of(f), EVERY), axes)(*given)
        return vmap(f, axes)(*given), *each_own, *grad(loss_of(vmap(f, axes)), EVERY)(*given)

    assert_close(results(function), results(reference), 1e-6)


@both
def test_constants_inside_a_transformation(function, reference):
    assert_close(
        *([grad(lambda x, f=f: (x * f(*tensors())).sum())(torch.ones(2))] for f in (function, reference)), 1e-6
    )


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("order", [0, 1])
def test_opcheck(log, order):
    sources, targets, weights, bandwidth = tracked(*problem(4, 2))
    incoming = tracked(problem(4, 2)[1])[0] if order else None
    arguments = sources, targets, weights, bandwidth, None, None, None, incoming, *[None] * 8
    torch.library.opcheck(OPERATOR, (*arguments, log, 1e-6, "auto", "auto", [not order] * 4, [bool(order)] * 4))
