"""Map one executable over many batches on a dask.distributed cluster.

    pip install relaylite 'dask[distributed]'
    python samples/cluster.py [SCHEDULER_ADDRESS]

With no address it starts two workers on this machine. Workers need relaylite installed.
"""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from distributed import Client, Future

import relaylite

PROGRAM = """
def @main(%x: Tensor[(batch, 64), float32], %w: Tensor[(10, 64), float32]) {
  argmax(nn.softmax(nn.dense(%x, %w)), axis=[1])
}
"""


def call(executable: relaylite.Executable, batch: Any) -> Any:
    return executable(batch)


def map_batches(
    client: Client, executable: relaylite.Executable, batches: Iterable[Any]
) -> list[Future]:
    """A future for each batch, which is an array, a dict of arrays, or a future of either.

    Scattering sends the executable to each worker once, and it compiles there for that worker's
    processor. As a plain argument it would be sent, and compiled, with every task.
    """
    [shared] = client.scatter([executable], broadcast=True, hash=False)
    return [client.submit(call, shared, batch, pure=False) for batch in batches]


def main() -> None:
    rng = np.random.default_rng(0)
    weights = {"w": rng.standard_normal((10, 64), "float32")}
    # Dask runs one task on each core, so one thread for each call is enough.
    executable = relaylite.compile(relaylite.parse(PROGRAM), params=weights, threads=1)
    batches = [rng.standard_normal((1000, 64), "float32") for _ in range(16)]

    local = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(sys.argv[1]) if sys.argv[1:] else Client(**local) as client:
        classes = client.gather(map_batches(client, executable, batches))
    print("rows in each class:", np.bincount(np.concatenate(classes)))


if __name__ == "__main__":
    main()
