"""What the launchers of one executable share."""

from relaylite.targets.cpu.fields import CHUNK
from relaylite.targets.cpu.source import CSource
from relaylite.targets.cpu.weights import Weights


class Library:
    """Launchers add to `source` when they are made, and pack `weights` when they are called."""

    def __init__(self) -> None:
        self.source, self.weights = CSource(), Weights()
        self.chunk = CHUNK  # as the kernels are compiled with it

    def require(self, name: str) -> None:
        """Ask for one of the hand-written libraries."""
        self.source.libraries.add(name)
