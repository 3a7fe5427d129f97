"""The compiled code of one executable."""

import ctypes

from relaylite.runtime.toolchain import Toolchain, Unit
from relaylite.targets.cpu.native import address_of, start
from relaylite.targets.cpu.source import LIBRARIES, CSource, amalgamate


class Library:
    """Launches add to `source` while they are prepared, and look up addresses after `build`."""

    def __init__(self) -> None:
        self.source = CSource()
        self.source.libraries.add("core")
        self._loaded: list[ctypes.PyDLL] = []
        self._addresses: dict[str | None, int] = {None: 0}

    def require(self, name: str) -> None:
        """Ask for one of the hand-written libraries."""
        self.source.libraries.add(name)

    def build(self) -> None:
        wanted = [files for name, files in LIBRARIES.items() if name in self.source.libraries]
        units = [Unit(amalgamate(files), contracts=True) for files in wanted]
        if generated := self.source.generated():
            units.append(Unit(generated, contracts=False))
        self._loaded = Toolchain().load(units)
        start(self.core)

    @property
    def core(self) -> ctypes.PyDLL:
        return self._loaded[0]

    @property
    def panel_width(self) -> int:
        """The columns in a panel of packed weights: two vectors."""
        return ctypes.c_int64.in_dll(self.core, "rl_panel_width").value

    def address(self, symbol: str | None) -> int:
        if symbol is not None and symbol not in self._addresses:
            owner = next(library for library in self._loaded if hasattr(library, symbol))
            self._addresses[symbol] = address_of(getattr(owner, symbol))
        return self._addresses[symbol]
