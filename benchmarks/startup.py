"""How long a command takes from start to end, against `python -c "import numpy"`.

    python benchmarks/startup.py

The commands take turns, and each figure is the best of its runs. Caches are warm: the kernels, the
parser's tables and Python's bytecode. It exits with 1 if a `run` takes more than 5 times the peer.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SAMPLES = Path(__file__).resolve().parents[1] / "samples"
PEER = 'python -c "import numpy"'
MOST_TIMES_THE_PEER = 5


def commands() -> dict[str, list[str]]:
    calls = [("check", "mlp"), ("passes", "mlp"), ("run", "hello"), ("run", "mlp"), ("run", "cnn")]
    return {PEER: ["-c", "import numpy"]} | {
        f"relaylite {verb} {name}.rly": ["-m", "relaylite", verb, str(SAMPLES / f"{name}.rly")]
        for verb, name in calls
    }


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options = parser.parse_args()
    clock = children_seconds if options.cpu_time else time.perf_counter
    times: dict[str, list[float]] = {name: [] for name in commands()}
    with tempfile.TemporaryDirectory() as scratch:
        # An installed package has bytecode. A checkout may be denied it, so it gets a folder.
        environment = os.environ | {"PYTHONPYCACHEPREFIX": scratch, "PYTHONDONTWRITEBYTECODE": ""}
        for _ in range(1 + options.runs):
            for name, words in commands().items():
                start = clock()
                command = [sys.executable, *words]
                subprocess.run(command, env=environment, check=True, capture_output=True)
                times[name].append(clock() - start)
    best = {name: min(found[1:]) for name, found in times.items()}
    for name, seconds in best.items():
        print(f"{name:32} {seconds * 1e3:6.0f} ms {seconds / best[PEER]:5.1f}x")
    slowest = max(seconds for name, seconds in best.items() if " run " in name)
    return int(slowest > MOST_TIMES_THE_PEER * best[PEER])


if __name__ == "__main__":
    sys.exit(main())
