"""Run one transform that is larger than its memory limit, and print its time, memory, traffic and error.

python benchmarks/large_data.py cluster    # 1e8 sources in 2-D, on two worker processes of 2 GB each
python benchmarks/large_data.py file       # the same from a memory-mapped file, in one process
python benchmarks/large_data.py rows       # more than 2^31 rows
"""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from gpufgt import gauss_transform

BANDWIDTH, EPS, CHUNK, PROBES = 0.01, 1e-6, 2_000_000, 3


def chunk(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).random((CHUNK, 2))


def direct(sources: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """Terms beyond ten bandwidths are below 2e-22, and are left out."""
    sums = []
    for probe in probes:
        near = sources[abs(sources[:, 0] - probe[0]) < 10 * BANDWIDTH]
        sums.append(np.exp(-0.5 * (((near - probe) / BANDWIDTH) ** 2).sum(axis=1)).sum())
    return np.array(sums)


def report_error(result: np.ndarray, targets: np.ndarray, chunks: int) -> None:
    expected = sum(direct(chunk(seed), targets[:PROBES]) for seed in range(chunks))
    error = abs(result[:PROBES] - expected).max() / expected.max()
    print(f"error at {PROBES} targets: {error:.1e} of the peak")
    assert error <= EPS


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)


def cluster(chunks: int, target_chunks: int) -> None:
    import dask
    import dask.array as da
    from distributed import Client, LocalCluster

    def points(seeds: range) -> da.Array:
        return da.concatenate([da.from_delayed(dask.delayed(chunk)(i), (CHUNK, 2), float) for i in seeds])

    def transform(chunks: int) -> da.Array:
        targets = points(range(10**6, 10**6 + target_chunks))
        return gauss_transform(points(range(chunks)), targets, bandwidth=BANDWIDTH, eps=EPS)

    def bytes_sent() -> int:
        return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())

    options = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **options) as local:
        client = Client(local)
        transform(4).sum().compute()  # loads the compiled loops
        workers, before, start = client.run(id, 0).keys(), bytes_sent(), time.perf_counter()
        result = transform(chunks)
        first, _ = dask.compute(result[:PROBES], result.sum())
        print(f"{chunks * CHUNK:.0e} sources, {len(result):.0e} targets: {time.perf_counter() - start:.1f} s")
        print(f"sent by the workers: {(bytes_sent() - before) / 1e6:.1f} MB")
        peaks = client.run(peak_mib)
        print("peak resident MiB of each worker:", *(f"{peak:.0f}" for peak in peaks.values()))
        assert peaks.keys() == workers, "a worker was restarted"
        client.close()
    report_error(first, chunk(10**6), chunks)


def file(chunks: int, target_chunks: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "points")).open("wb") as stream:
            for seed in range(chunks):
                chunk(seed).tofile(stream)
        points = np.memmap(path, np.float64, "r", shape=(chunks * CHUNK, 2))
        out = np.memmap(Path(folder, "result"), np.float64, "w+", shape=target_chunks * CHUNK)
        gauss_transform(points[: 2 * CHUNK], points[:CHUNK], bandwidth=BANDWIDTH, eps=EPS)
        start = time.perf_counter()
        gauss_transform(points, points[: len(out)], bandwidth=BANDWIDTH, eps=EPS, out=out)
        print(f"{len(points):.0e} sources, {len(out):.0e} targets: {time.perf_counter() - start:.1f} s")
        print(f"peak resident MiB: {peak_mib():.0f}, for {(points.nbytes + out.nbytes) / 2**20:.0f} in files")
        report_error(out, points, chunks)


def rows() -> None:
    count, start = 2**31 + 5, time.perf_counter()
    result = gauss_transform(np.broadcast_to(0.25, count), [0.25, 1.25], bandwidth=1.0, eps=EPS)
    error = abs(result / count - np.exp([0, -0.5])).max()
    print(f"{count} sources: {time.perf_counter() - start:.1f} s, {peak_mib():.0f} MiB, error {error:.1e}")
    assert error <= EPS


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workload", choices=["cluster", "file", "rows"])
    parser.add_argument("--sources", type=float, default=1e8)
    parser.add_argument("--targets", type=float, default=2e7)
    args = parser.parse_args()
    if args.workload == "rows":
        rows()
    else:
        run = cluster if args.workload == "cluster" else file
        run(*(max(1, round(count / CHUNK)) for count in (args.sources, args.targets)))
