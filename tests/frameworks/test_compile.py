"""Inside `torch.compile`, the two transforms are nodes of the graph, and other calls run as they are."""

import subprocess
import sys

import numpy as np
import pytest

import gpufgt

torch = pytest.importorskip("torch")

POINTS = torch.from_numpy(np.random.default_rng(0).normal(size=(400, 2)))
FIELD = gpufgt.GaussTransform(POINTS, bandwidth=0.5)


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", **options)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: gpufgt.gauss_transform(x, x, bandwidth=0.5),
        lambda x: gpufgt.gauss_transform(x, x, bandwidth=0.5, max_memory=2**20),
        lambda x: gpufgt.GaussTransform(x, bandwidth=0.5)(x),
        FIELD.gradient,
        FIELD.log,
        lambda x: x * FIELD.explain(x).error_bound,
        lambda x: gpufgt.MeanShift(bandwidth=1.0).fit(x).predict(x),
        lambda x: gpufgt.MeanShift(bandwidth=1.0).fit_predict(x),
        lambda x: gpufgt.mean_shift(x, bandwidth=1.0)[0],
        lambda x: x * gpufgt.estimate_bandwidth(x),
        lambda x: gpufgt.get_bin_seeds(x, 1.0),
        lambda x: gpufgt.KernelDensity().fit(x).score_samples(x),
        lambda x: gpufgt.gaussian_kde(x.T)(x.T),
    ],
)
def test_values(call):
    def model(x):
        return 2 * call(x + 1)

    torch.testing.assert_close(compiled(model)(POINTS), model(POINTS))


def test_gradients():
    def loss(x, weights, width):
        return (gpufgt.gauss_transform(2 * x, x.sin(), weights, bandwidth=width) ** 2).sum() + FIELD(x).sum()

    def step(*arguments):
        return torch.autograd.grad(loss(*arguments), arguments)

    arguments = [each.clone().requires_grad_() for each in (POINTS, POINTS[:, 0], POINTS[0].abs())]
    torch.testing.assert_close(torch.autograd.grad(compiled(loss)(*arguments), arguments), step(*arguments))
    torch.testing.assert_close(compiled(step)(*arguments), step(*arguments))


def model(x, weights, width):
    near = gpufgt.gauss_transform(2 * x, x.sin(), weights, bandwidth=width)
    return (near**2).sum() + gpufgt.log_gauss_transform(x, x.cos(), near, bandwidth=[0.3, 0.4], rtol=1e-8).sum()


def inputs(count=40, leading=()):
    points = POINTS[: count * np.prod(leading, dtype=int)].reshape(*leading, count, 2)
    return [each.clone().requires_grad_() for each in (points, points[..., 0], POINTS[0].abs())]


def assert_same_with_gradients(found, arguments):
    results = ((loss, torch.autograd.grad(loss, arguments)) for loss in (found(*arguments), model(*arguments)))
    torch.testing.assert_close(*results)


def test_a_whole_graph_by_the_default_compiler():
    torch.compiler.reset()
    assert_same_with_gradients(torch.compile(model, fullgraph=True), inputs())


def test_one_graph_serves_every_size():
    found = compiled(model, fullgraph=True, dynamic=True)
    assert_same_with_gradients(found, inputs(40, (3,)))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same_with_gradients(found, inputs(25, (4,)))


def test_a_whole_graph_of_transformations():
    transformed = torch.vmap(torch.func.grad(model, (0, 1, 2)), (0, 0, None))
    arguments = [each.detach() for each in inputs(10, (3,))]
    torch.testing.assert_close(compiled(transformed, fullgraph=True)(*arguments), transformed(*arguments))


def test_a_bandwidth_that_changes_is_not_compiled_each_time():
    def blurred(x, width):
        return gpufgt.gauss_transform(x, x, bandwidth=width)

    found = compiled(blurred, fullgraph=True)
    for width in np.linspace(0.1, 1, 12).tolist():  # more than the compiler's limit
        torch.testing.assert_close(found(POINTS[:9], width), blurred(POINTS[:9], width))


def test_the_first_call_may_be_a_compiled_one():
    script = (
        "import gpufgt, torch; x = torch.zeros(3, requires_grad=True);"
        "f = lambda x: gpufgt.gauss_transform(x, x, bandwidth=1) * gpufgt.log_gauss_transform(x, x, bandwidth=1).exp();"
        "assert torch.allclose(torch.compile(f, fullgraph=True, backend='eager')(x), torch.tensor(9.0))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
