"""Making up names."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count


class Names:
    """Names that differ, in linear time however many have one stem."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken, self._numbers = set(taken), defaultdict[str, Iterator[int]](count)

    def unused(self, stem: str) -> str:
        """A name that is not yet taken, and now is."""
        names = (f"{stem}_{number}" if number else stem for number in self._numbers[stem])
        self._taken.add(name := next(name for name in names if name not in self._taken))
        return name
