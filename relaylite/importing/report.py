"""What an import tells the user: how far it is, what it refuses, and which node a value is from."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from relaylite.errors import Diagnostic, Error, Source, Span
from relaylite.runtime.progress import progress
from relaylite.values.display import listed

MAX_NODES = 1_000_000
# What a rule raises when lists and ranks that the format requires to agree do not.
MALFORMED = (ValueError, IndexError, ArithmeticError)
_MOST_NAMES, _LONGEST_NAME = 3, 60
_QUIET_SECONDS = 1.0


class Report:
    """Errors at run time quote its listing of the nodes, which has one to a line."""

    def __init__(self, name: str, show: Callable[[str], None]) -> None:
        self.show, self._listing = show, Source(name, "")
        self._lines, self._length = list[str](), 0
        self._refused: dict[tuple[str, str], dict[str, None]] = {}

    def listed(
        self, outputs: Iterable[object], kind: str, inputs: Iterable[object], name: str, layer: str
    ) -> Span:
        """Add a node to the listing, and give its place there."""
        if len(self._lines) >= MAX_NODES:
            raise Error(f"cannot import the model: the limit is {MAX_NODES:,} nodes")
        sides = [", ".join(map(str, names)) for names in (outputs, inputs)]
        line = f"{sides[0]} = {kind}({sides[1]})".replace("\n", " ")
        end = self._length + len(line)
        span = Span(self._listing, self._length, end, name or None, layer or None)
        self._lines.append(line + "\n")
        self._length += len(line) + 1
        self.show(f"{len(self._lines):,} nodes")
        return span

    def refuse(self, kind: str, label: str, problem: str) -> None:
        """`label` follows the word "node"."""
        self._refused.setdefault((kind, problem), {})[label] = None

    def close(self, others: Iterable[str] = ()) -> None:
        """Raise one Error for all refused nodes and the `others`, if there are any."""
        problems = [
            f"{kind}: {problem} ({_some(list(labels))})"
            for (kind, problem), labels in self._refused.items()
        ]
        if problems := [*problems, *others]:
            raise Error(Diagnostic(f"cannot import {problem}") for problem in problems)
        self._listing.text = "".join(self._lines)


@contextmanager
def reporting(name: str) -> Iterator[Report]:
    with progress("importing", _QUIET_SECONDS) as show:
        yield Report(name, show)


def quoted(name: object) -> str:
    """A name for a message. Converters join those of all that they fused, at any length."""
    text = str(name)
    return repr(text if len(text) <= _LONGEST_NAME else text[:_LONGEST_NAME] + "...")


def misfit(problem: Exception) -> str:
    """The reason for one of the `MALFORMED`."""
    return f"its attributes and inputs do not fit each other ({problem})"


def _some(labels: list[str]) -> str:
    return f"node{'s' * (len(labels) > 1)} {listed(labels, _MOST_NAMES)}"
