"""Virtual devices: where a value lives."""

import re
from dataclasses import dataclass

from relaylite.errors import did_you_mean

# DLPack's device types, which TVM uses.
KIND_NAMES = {1: "cpu", 2: "cuda", 4: "opencl", 7: "vulkan", 8: "metal", 10: "rocm", 16: "hexagon"}
_KINDS = {name: kind for kind, name in KIND_NAMES.items()}


@dataclass(frozen=True, slots=True)
class Device:
    """Four parts, each None while it is open. `target` is Relay text, without its addresses."""

    kind: int | None = None
    index: int | None = None
    target: str | None = None
    scope: str | None = None

    @staticmethod
    def parse(text: str) -> "Device":
        """Read `cpu` or `cuda:1`; ValueError for anything else."""
        found = re.fullmatch(r"([a-z]+)(?::([0-9]{1,6}))?", text)
        if not found or found[1] not in _KINDS:
            # By its spelling, TVM's old name for cuda is nearest to cpu.
            hint = did_you_mean(text.partition(":")[0].lower().replace("gpu", "cuda"), _KINDS)
            raise ValueError(f"expected a device such as cpu or cuda:0, found {text!r}{hint}")
        return Device(_KINDS[found[1]], int(found[2]) if found[2] else None)

    @property
    def memory(self) -> "Device":
        """The physical device: kind and number alone, an open one being the first CPU's."""
        return Device(1 if self.kind is None else self.kind, self.index or 0)

    def join(self, other: "Device") -> "Device | None":
        """The device that satisfies both, or None if they contradict each other."""
        mine = (self.kind, self.index, self.target, self.scope)
        theirs = (other.kind, other.index, other.target, other.scope)
        if any(a is not None and b is not None and a != b for a, b in zip(mine, theirs)):
            return None
        return Device(
            other.kind if self.kind is None else self.kind,
            other.index if self.index is None else self.index,
            self.target or other.target,
            self.scope or other.scope,
        )

    def __str__(self) -> str:
        """A short name for messages; the printer has the complete spelling."""
        name = "any" if self.kind is None else KIND_NAMES.get(self.kind, f"device{self.kind}")
        name += "" if self.index is None else f":{self.index}"
        return name + (f" ({self.scope})" if self.scope else "")


HOST = Device(1, 0)
