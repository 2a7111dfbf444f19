"""`gauss_operator` beside fresh transforms and prebuilt matrices, and kernel ridge beside a blocked dense product.

python -m benchmarks.products [products] [ridge]
"""

import sys
import time
from functools import partial
from itertools import islice

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import LinearOperator, aslinearoperator, cg
from scipy.spatial import cKDTree

from benchmarks.timing import best_time
from gpufgt import gauss_operator, gauss_transform

MOST_PEER_BYTES = 2e9
ROWS = [  # points, dimensions, bandwidth
    (500, 2, 0.1),
    (3_000, 2, 0.1),
    (100_000, 1, 0.01),
    (100_000, 2, 0.1),
    (100_000, 2, 0.02),
    (100_000, 2, 0.001),
    (1_000_000, 2, 0.05),
    (100_000, 3, 0.1),
    (100_000, 3, 0.005),
    (50_000, 5, 0.02),
    (10_000, 8, 0.5),
    (5_000, 64, 2.0),
]


def dense_blocks(points, bandwidth, step):
    """The matrix, so many rows at a time. One product gives each block's exponents."""
    scaled, ones = points / bandwidth, np.ones(len(points))
    halves = -0.5 * (scaled**2).sum(axis=1)
    left, right = np.c_[scaled, halves, ones], np.c_[scaled, ones, halves].T.copy()
    for first in range(0, len(points), step):
        block = left[first : first + step] @ right
        yield np.exp(block, out=block)


def prebuilt_matrices(points, bandwidth, eps):
    """Those that fit. The sparse one drops entries below `eps`."""
    if 8 * len(points) ** 2 <= MOST_PEER_BYTES:
        yield "dense", next(dense_blocks(points, bandwidth, len(points)))
    tree, radius = cKDTree(points), bandwidth * np.sqrt(-2 * np.log(eps))
    entries = len(points) * tree.query_ball_point(points[:50], radius, return_length=True).mean()
    if 50 * entries <= MOST_PEER_BYTES and entries < len(points) ** 2 / 4:
        pairs = tree.sparse_distance_matrix(tree, radius, output_type="ndarray")
        at = pairs["i"].astype(np.int32), pairs["j"].astype(np.int32)
        yield "sparse", csr_array((np.exp(-0.5 * (pairs["v"] / bandwidth) ** 2), at), (len(points),) * 2)


def products(rows=ROWS, tolerances=(1e-6, 1e-12)):
    print("| Points | d | Bandwidth | eps | Form | Set-up | Product | Lead on a fresh call | On a prebuilt matrix |")
    print("|---|---|---|---|---|---|---|---|---|")
    for count, dims, bandwidth in rows:
        random = np.random.default_rng(0)
        points, vector = random.random((count, dims)), random.normal(size=count)
        for eps in tolerances:
            fresh = partial(gauss_transform, points, points, vector, bandwidth=bandwidth, eps=eps)
            wanted, start = fresh(), time.perf_counter()
            operator = gauss_operator(points, bandwidth=bandwidth, eps=eps)
            set_up, peak = time.perf_counter() - start, (operator @ abs(vector)).max()
            assert abs(operator @ vector - wanted).max() <= 2 * eps * peak
            ours, peers = best_time(partial(operator.__matmul__, vector)), []
            lead = best_time(fresh) / ours
            for name, matrix in prebuilt_matrices(points, bandwidth, eps):
                assert abs(matrix @ vector - wanted).max() <= 100 * eps * peak
                peers.append((best_time(partial(matrix.__matmul__, vector)) / ours, name))
            form, peer = type(operator._forward).__name__, "{:.1f}x, {}".format(*min(peers)) if peers else ""
            cells = f"{count:,}", dims, bandwidth, f"{eps:.0e}", form, f"{1e3 * set_up:.0f} ms", f"{1e3 * ours:.3g} ms"
            print("|", " | ".join(map(str, (*cells, f"{lead:.1f}x", peer))), "|", flush=True)


def ridge(count=100_000, bandwidth=0.1, penalty=1e-4, peer_rows=2_000):
    random = np.random.default_rng(0)
    points = random.random((count, 2))
    labels = np.sin(6 * points[:, 0]) * np.cos(4 * points[:, 1]) + 0.1 * random.normal(size=count)
    steps, start = [], time.perf_counter()
    system = gauss_operator(points, bandwidth=bandwidth) + aslinearoperator(penalty * eye_array(count))
    solution, failed = cg(system, labels, callback=lambda _: steps.append(1))
    ours = time.perf_counter() - start

    def blocked(vector):
        return np.concatenate([block @ vector for block in islice(dense_blocks(points, bandwidth, 8), peer_rows // 8)])

    peer = LinearOperator((peer_rows, count), blocked, dtype=float)
    start = time.perf_counter()
    fitted = peer @ solution
    theirs = (time.perf_counter() - start) * count / peer_rows * len(steps)
    residual = np.linalg.norm(fitted + (penalty * solution - labels)[:peer_rows]) / np.linalg.norm(labels[:peer_rows])
    assert not failed and residual < 2e-5, residual
    print(f"Kernel ridge, {count:,} points: {len(steps)} steps in {ours:.1f} s, to a true residual of {residual:.1e}.")
    print(f"Blocked dense: {theirs:,.0f} s, extrapolated from {peer_rows:,} rows of one step: {theirs / ours:,.0f}x.")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["products", "ridge"]:
        {"products": products, "ridge": ridge}[name]()
