"""`relaylite reduce`: the smallest program that we can find for which a command still succeeds."""

import hashlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from relaylite.checker.check import check_program
from relaylite.errors import Error, warn
from relaylite.formats.files import write_atomically
from relaylite.ir.nodes import Program
from relaylite.ir.traversal import count_operators
from relaylite.syntax.printer import print_program
from relaylite.values.display import counted, show_bytes
from relaylite.workbench.shrinking import Way, size_of, ways_for

# A candidate may loop for ever, so it gets this many times the input's time, and then some.
_PATIENCE, _SPARE_SECONDS = 10, 10
_QUIET_SECONDS = 5  # between two lines of progress, while nothing is gained
_LAST_WORDS = 2_000  # bytes of what the command wrote


class Test:
    """The user's command, which the shell runs with a candidate's path as its last argument."""

    def __init__(self, command: str, folder: Path) -> None:
        self._command, self._folder = f'{command.strip()} "$@"', folder
        self.runs = 0
        self.limit: float | None = None

    def status(self, text: bytes) -> int | None:
        """None if it took too long."""
        write_atomically(path := self._folder / "candidate.rly", text)
        self.runs += 1
        with open(self._folder / "output", "wb") as output:
            # In a session of its own it can be ended whole, and Ctrl-C cannot make it succeed.
            process = subprocess.Popen(
                ["/bin/sh", "-c", self._command, "sh", path],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            return process.wait(self.limit)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def require_fault(self, text: bytes, name: str) -> None:
        start = time.monotonic()
        if status := self.status(text):
            said = (
                (self._folder / "output")
                .read_bytes()[-_LAST_WORDS:]
                .decode(errors="replace")
                .strip()
            )
            problem = f"{name} does not show the fault, as relaylite prints it: "
            problem += f"the test exits with {status}"
            raise Error(
                f"{problem}, and 0 means that the fault is there"
                + f"; it wrote:\n{said}" * bool(said)
            )
        self.limit = _PATIENCE * (time.monotonic() - start) + _SPARE_SECONDS


def reduce_program(
    program: Program, name: str, command: str, output: str, say: Callable[[str], None]
) -> str:
    """`output` holds the best so far at any time. It returns a summary."""
    with tempfile.TemporaryDirectory(prefix="relaylite-") as folder:
        search = _Search(program, Test(command, Path(folder)), output, say)
        search.test.require_fault(search.text, name)
        write_atomically(output, search.text)
        try:
            search.run()
        except KeyboardInterrupt:
            say(f"stopped; {output} has the best so far")
            raise
    if not count_operators(search.best) and count_operators(program):
        warn("no operator is left: the test may succeed for another reason than the fault")
    before, after = count_operators(program), counted(count_operators(search.best), "operator")
    return f"{output}: {after} of {before:,}, after {counted(search.test.runs, 'test')}"


class _Search:
    def __init__(
        self,
        program: Program,
        test: Test,
        output: str,
        say: Callable[[str], None],
    ) -> None:
        self.best, self.text, self.test = program, _text_of(program), test
        self._output, self._say, self._said = output, say, time.monotonic()
        self._tried: set[bytes] = set()

    def run(self) -> None:
        while any([self._by_halves(ways) for ways in ways_for(self.best)]):  # noqa: C419 (all run)
            pass

    def _by_halves(self, ways: Sequence[Way]) -> bool:
        """Try to do without all targets, then each half, each quarter and so on."""
        start, count = self.best, len(ways[0].targets(self.best))
        while count:
            any(self._in_runs(way, count) for way in ways)
            count = min((count + 1) // 2 if count > 1 else 0, len(ways[0].targets(self.best)))
        return self.best is not start

    def _in_runs(self, way: Way, count: int) -> bool:
        start, position, targets = self.best, 0, way.targets(self.best)
        while position < len(targets):
            if self._accepts(way.without(self.best, set(targets[position : position + count]))):
                targets = way.targets(self.best)
            else:
                position += count
        return self.best is not start

    def _accepts(self, candidate: Program) -> bool:
        try:
            candidate = check_program(candidate)
        except Error:
            return False
        if size_of(candidate) >= size_of(self.best):
            return False
        if (text := _text_of(candidate)) == self.text:  # it has lost what is not printed
            self.best = candidate
            return True
        if (digest := hashlib.sha256(text).digest()) in self._tried:
            return False
        self._tried.add(digest)
        if shows_fault := self.test.status(text) == 0:
            write_atomically(self._output, text)
            self.best, self.text = candidate, text
        if shows_fault or time.monotonic() > self._said + _QUIET_SECONDS:
            operators = counted(count_operators(self.best), "operator")
            self._say(f"after test {self.test.runs:,}: {operators}, {show_bytes(len(self.text))}")
            self._said = time.monotonic()
        return shows_fault


def _text_of(program: Program) -> bytes:
    return print_program(program, names=True).encode()
