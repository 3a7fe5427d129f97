"""The Python samples."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest

import relaylite
from tests.support import assert_same, normal

SAMPLES = Path(__file__).parents[2] / "samples"


def count_compilations(dask_worker):
    from relaylite.runtime.runner import Runner

    build, dask_worker.compilations = Runner.__init__, 0

    def counted(*args):
        dask_worker.compilations += 1
        build(*args)

    Runner.__init__ = counted


@pytest.mark.slow
def test_a_cluster_compiles_once_on_each_worker():
    distributed = pytest.importorskip("distributed")
    sample, weight = runpy.run_path(str(SAMPLES / "cluster.py")), normal(10, 64)
    module = relaylite.parse(sample["PROGRAM"])
    executable = relaylite.compile(module, params={"w": weight}, threads=1)
    batches = [normal(5 + i % 3, 64, seed=i) for i in range(12)]
    local = {"host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(n_workers=2, threads_per_worker=1, **local) as client:
        client.run(count_compilations)
        results = client.gather(sample["map_batches"](client, executable, batches))
        assert [*client.run(lambda dask_worker: dask_worker.compilations).values()] == [1, 1]
    expected = [(batch @ weight.T).argmax(axis=1).astype("int32") for batch in batches]
    assert_same(tuple(results), tuple(expected))


def test_generation_feeds_each_token_and_the_cache_back():
    """This model's next token is the sum of all so far, modulo 10."""
    text = """def @main(%tokens: Tensor[(1, new), int64], %seen: Tensor[(1, past), int64]) {
      let %all = concatenate((%seen, %tokens), axis=1);
      (one_hot(mod(sum(%all), 10i64), 1f, 0f, depth=10), %all)
    }"""
    continuation = runpy.run_path(str(SAMPLES / "generate.py"))["continuation"]
    step, cache = relaylite.compile(relaylite.parse(text)), {"seen": np.empty((1, 0), "int64")}
    assert list(itertools.islice(continuation(step, [1, 2], cache), 5)) == [3, 6, 2, 4, 8]
