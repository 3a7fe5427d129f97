"""Try relaylite on a GPU: its tests, and then races against PyTorch and JAX.

    python benchmarks/gpu.py [PART ...]

It runs from a checkout, which need not be installed, and uses no network. A race is named by its
precision and its batch. Each part ends within its time, and is added to the report when it does.
The exit status is 1 unless the tests pass and relaylite gives a right result in every race.
"""

import argparse
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from importlib import metadata, util
from multiprocessing import connection
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(1, str(ROOT))

import gpu_race  # noqa: E402
from gpu_race import CONTENDERS, OURS, TOLERANCES, WORKLOADS, Setting, Timing  # noqa: E402

import relaylite  # noqa: E402

RACES = {
    f"{precision}-{batch}": (precision, batch) for batch in (1, 32) for precision in TOLERANCES
}
PARTS = ["tests", *RACES]
USUAL_WORKLOADS = ["resnet18", "resnet50", "encoder", "attention"]
_PARTING_SECONDS = 3  # for a worker to end by itself

Outcome = Timing | str  # or why there is none


def run_tests(device: str, deadline: float) -> tuple[list[str], bool]:
    """The lines for the report, and whether all passed. Without a GPU, the stand-in takes them."""
    marks = "gpu" if device == "cuda" else "not gpu"
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", marks, "tests/cuda"]
    if util.find_spec("xdist"):
        command += ["-p", "xdist.plugin", "-n", "auto", "--maxprocesses=6", "--dist=worksteal"]
    paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # those of other projects have no say
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
            status = process.returncode
        finally:
            _end_group(process.pid)
            process.wait()
        log.seek(0)
        lines = log.read().splitlines() + ["out of time"] * (status is None)
    return ["```", *(lines[-1:] if status == 0 else lines), "```"], status == 0


def _end_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


def _start_worker(caches: str) -> None:
    os.setsid()  # so that the compilers that it starts end with it
    gpu_race.use_caches_in(caches)


@contextmanager
def worker(deadline: float) -> Iterator[Callable[..., Any]]:
    """What calls functions in one new process with empty caches; TimeoutError past the deadline."""

    def call(function: Callable[..., Any], *args: Any) -> Any:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return pool.submit(function, *args).result(left)

    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches,
        ProcessPoolExecutor(1, context, _start_worker, (caches,)) as pool,
    ):
        try:
            yield call
        finally:
            children = multiprocessing.active_children()
            pool.shutdown(wait=False)
            for child in children:
                connection.wait([child.sentinel], _PARTING_SECONDS)
                _end_group(child.pid)
                child.kill()


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "out of time"
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def run_contender(
    who: str, setting: Setting, expected: dict[str, Any], deadline: float
) -> dict[str, Outcome]:
    """One that is missing, broken or slow costs only its own figures."""
    outcomes: dict[str, Outcome] = {}
    with worker(deadline) as call:
        try:
            call(gpu_race.warm_up, who, setting)
        except Exception as error:
            return dict.fromkeys(expected, _cause(error))
        for name, result in expected.items():
            try:
                outcomes[name] = call(gpu_race.measure, who, name, setting, result)
            except Exception as error:
                outcomes[name] = _cause(error)
    return outcomes


def run_race(setting: Setting, names: Sequence[str], deadline: float) -> tuple[list[str], bool]:
    """The lines for the report, and whether all of ours ran."""
    try:
        with worker(deadline) as call:
            expected = {name: call(gpu_race.reference, name, setting.batch) for name in names}
    except TimeoutError:
        return ["Out of time, before any contender ran."], False
    columns = {}
    for number, who in enumerate(CONTENDERS):
        is_last = number == len(CONTENDERS) - 1
        limit = deadline if is_last else (time.monotonic() + deadline) / 2  # half of what is left
        columns[who] = run_contender(who, setting, expected, limit)
    return table(columns), all(isinstance(outcome, Timing) for outcome in columns[OURS].values())


def table(columns: dict[str, dict[str, Outcome]]) -> list[str]:
    rows, causes = [["", *columns, "Ratio"], ["---", *["--:"] * (len(columns) + 1)]], {}
    for name in columns[OURS]:
        cells, times = [], {}
        for who, column in columns.items():
            if isinstance(outcome := column[name], str):
                causes.setdefault((who, outcome), []).append(name)
                cells.append("-")
            else:
                times[who] = outcome.steady
                cells.append(f"{outcome.steady * 1e3:.3f} ({outcome.first:.1f})")
        own = times.pop(OURS, None)
        rows.append([name, *cells, f"{min(times.values()) / own:.2f}" if own and times else "-"])
    notes = [f"- {who}, {', '.join(names)}: {cause}" for (who, cause), names in causes.items()]
    return [*(f"| {' | '.join(row)} |" for row in rows), *[""] * bool(notes), *notes]


def describe_gpu() -> str:
    """Error if there is none."""
    relaylite.compile(relaylite.parse("def @main() { 0 }"), opt_level=0, device="cuda")
    import cupy

    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    return f"{name}, CUDA driver {cupy.cuda.runtime.driverGetVersion()}, CuPy {cupy.__version__}"


def heading(device: str) -> list[str]:
    machine = [describe_gpu() if device == "cuda" else "A rehearsal on the CPU, with no GPU"]
    for package in ("torch", "jax"):
        with suppress(metadata.PackageNotFoundError):
            machine.append(f"{package} {metadata.version(package)}")
    return [
        f"# {', '.join(machine)}",
        "",
        "Milliseconds a call and, in brackets, seconds from the model to its first result.",
        "The ratio is the best peer's time over relaylite's.",
    ]


def read_options() -> argparse.Namespace:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="may be repeated")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--minutes", type=float, default=9.5, help="for each part")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"no such part: {', '.join(unknown)}; there are {', '.join(PARTS)}")
    return options


def main() -> int:
    options, all_passed = read_options(), True
    try:
        lines, report = heading(options.device), options.report.open("a", encoding="utf-8")
    except (relaylite.Error, OSError) as error:
        print(error, file=sys.stderr)
        return 1

    def write(lines: Sequence[str]) -> None:
        for file in (report, sys.stdout):
            print(*lines, "", sep="\n", file=file, flush=True)

    with report:
        write(lines)
        for part in options.parts or PARTS:
            deadline = (start := time.monotonic()) + 60 * options.minutes
            if part == "tests":
                lines, passed = run_tests(options.device, deadline)
            else:
                setting = Setting(*RACES[part], options.device)
                lines, passed = run_race(setting, options.workload or USUAL_WORKLOADS, deadline)
            write([f"## {part}, in {time.monotonic() - start:.0f} s", "", *lines])
            all_passed &= passed
    return int(not all_passed)


if __name__ == "__main__":
    sys.exit(main())
