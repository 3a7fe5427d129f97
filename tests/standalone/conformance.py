"""Build each case of a conformance suite, run it under the sanitizers, and count the outcomes.

    python -m tests.standalone.conformance SUITE [--cpu CPU] [--board BOARD] [FOLDER_OR_FILE]...

SUITE is the folder with the suite's run.py, which reads its cases and compares their results. A
case with open sizes is left out.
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
from relaylite.ir.types import tensors_in
from tests.standalone import driving

BOARDS = {
    "gcc": driving.SANITIZED,
    "clang": driving.SANITIZED._replace(cc="clang"),
    "arm64": driving.ARM64,
    "cortex-m4": driving.CORTEX_M4,
}


def outcome(suite, case, runs, scratch, **options):
    module = getattr(relaylite, suite.READERS[case.suffix])(case)
    if case.suffix == ".rly" and (
        passes := re.search(rb"(?m)^// passes: (.+)$", case.read_bytes())
    ):
        module = relaylite.transform(module, passes[1].decode().strip())
    weights, saved = suite.split_arguments(runs[0])[0], case.with_suffix(".params")
    weights |= relaylite.load_params(saved) if saved.exists() else {}
    params = checked_program(module, weights).function("main").params
    if not all(tensor.is_static for param in params for tensor in tensors_in(param.type)):
        return "has open sizes"
    with tempfile.TemporaryDirectory() as folder:
        try:
            built = driving.Built(module, folder, objects=scratch, params=weights, **options)
        except relaylite.Error as error:
            if not all(problem.span for problem in error.diagnostics):
                raise  # a refusal has its line
            return "refused: " + error.diagnostics[0].message.partition(": ")[2]
        for run in runs:
            like = [run[f"out.{i}"] for i in range(sum(key.startswith("out.") for key in run))]
            inputs = suite.split_arguments(run)[1]
            fault, stack, results = built.call([inputs[param.name] for param in params], like)
            assert not fault, f"fault {fault}"
            assert not stack or stack <= int(built.macro("STACK_BYTES")), f"a stack of {stack}"
            suite.compare(results, run)
    return "built"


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
                    options = {"cpu": given.cpu, "board": BOARDS[given.board]}
                    counts[outcome(suite, case, runs, scratch, **options)] += 1
                except Exception as error:
                    counts["FAILED"] += 1
                    print(f"{case}: {type(error).__name__}: {str(error)[:900]}", flush=True)
    for what, count in counts.most_common():
        print(f"{count:5} {what}")
    return "FAILED" in counts


if __name__ == "__main__":
    sys.exit(main())
