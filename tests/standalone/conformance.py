"""Build each case of a conformance suite, run it under the sanitizers, and count the outcomes.

    python -m tests.standalone.conformance SUITE [--cpu CPU] [--board BOARD] [FOLDER_OR_FILE]...

SUITE is the folder with the suite's run.py, which reads its cases and compares their results. Open
sizes are bounded by the greatest that a case's calls have.
"""

import argparse
import importlib
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import relaylite
from relaylite.api import checked_program
from relaylite.standalone.interface import param_types
from tests.standalone import driving

BOARDS = {
    "gcc": driving.SANITIZED,
    "clang": driving.SANITIZED._replace(cc="clang"),
    "arm64": driving.ARM64,
    "cortex-m4": driving.CORTEX_M4,
}


def module_of(suite, case):
    module = getattr(relaylite, suite.READERS[case.suffix])(case)
    passes = case.suffix == ".rly" and re.search(rb"(?m)^// passes: (.+)$", case.read_bytes())
    return relaylite.transform(module, passes[1].decode().strip()) if passes else module


def sizes_of(types, inputs):
    pairs = (pair for name, type in types.items() for pair in zip(type.shape, inputs[name].shape))
    return {dim: size for dim, size in pairs if isinstance(dim, str)}


def outcome(suite, case, runs, **options):
    module, saved = module_of(suite, case), case.with_suffix(".params")
    weights = suite.split_arguments(runs[0])[0]
    weights |= relaylite.load_params(saved) if saved.exists() else {}
    types = param_types(checked_program(module, weights).function("main"))
    feeds = [suite.split_arguments(run)[1] for run in runs]
    sizes = [sizes_of(types, feed) for feed in feeds]
    bounds = {name: max(1, *(each[name] for each in sizes)) for name in sizes[0]}
    kind = "open sizes" if bounds else "static sizes"
    with tempfile.TemporaryDirectory() as folder:
        try:
            built = driving.Built(module, folder, params=weights, max_sizes=bounds, **options)
        except relaylite.Error as error:
            if not all(problem.span for problem in error.diagnostics):
                raise  # a refusal has its line
            return f"{kind}, refused: {error.diagnostics[0].message.partition('built: ')[2]}"
        for run, feed, given in zip(runs, feeds, sizes):
            like = [run[f"out.{i}"] for i in range(sum(key.startswith("out.") for key in run))]
            fault, stack, results = built.call([feed[n] for n in types], like, [*given.values()])
            assert not fault, f"fault {fault} at {given}"
            assert not stack or stack <= int(driving.macro(folder, "STACK_BYTES")), (
                f"a stack of {stack}"
            )
            suite.compare(results, run)
    return f"{kind}, built"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path)
    parser.add_argument("places", nargs="*", type=Path)
    parser.add_argument("--cpu", default="native")
    parser.add_argument("--board", default="gcc", choices=BOARDS)
    given = parser.parse_intermixed_args()
    sys.path.insert(0, str(given.suite))
    suite, counts = importlib.import_module("run"), Counter()
    files = [f for p in given.places or [given.suite] for f in [p, *sorted(p.rglob("*"))]]
    with tempfile.TemporaryDirectory() as scratch:
        for case in files:
            if case.suffix in suite.READERS and (runs := suite.load_runs(case)):
                try:
                    options = {"cpu": given.cpu, "board": BOARDS[given.board], "objects": scratch}
                    counts[outcome(suite, case, runs, **options)] += 1
                except Exception as error:
                    counts["FAILED"] += 1
                    print(f"{case}: {type(error).__name__}: {str(error)[:900]}", flush=True)
    for what, count in sorted(counts.items()):
        print(f"{count:5} {what}")
    return "FAILED" in counts


if __name__ == "__main__":
    sys.exit(main())
