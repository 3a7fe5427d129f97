"""The CPUs that a model can be built for, as far as packing weights and compiling C must know."""

import platform
from typing import NamedTuple

from relaylite.errors import Error, did_you_mean
from relaylite.targets.cpu import fields
from relaylite.values.processors import family_of, has_feature


class Machine(NamedTuple):
    """`family` is how compilers start its name, if it has one. `features` are NumPy's names."""

    name: str
    family: str | None
    lanes: int = 4
    quads: int = fields.NO_QUADS
    flags: tuple[str, ...] = ()
    features: tuple[str, ...] = ()

    @property
    def is_small(self) -> bool:
        return self.name == "generic"

    def extended(self, feature: str, flag: str, quads: int) -> "Machine":
        """With an instruction for quads, if this CPU has it."""
        if not has_feature(feature):
            return self
        flags, features = (*self.flags, flag), (*self.features, feature)
        return self._replace(quads=quads, flags=flags, features=features)


_AVX2 = ("AVX2", "FMA3", "F16C")
_V3 = Machine("x86-64-v3", "x86_64", 8, fields.SATURATING_QUADS, ("-march=x86-64-v3",), _AVX2)
_V4 = Machine(
    "x86-64-v4",
    "x86_64",
    16,
    fields.SATURATING_QUADS,
    ("-march=x86-64-v4", "-mprefer-vector-width=512"),
    (*_AVX2, "AVX512F", "AVX512CD", "AVX512VL", "AVX512BW", "AVX512DQ"),
)
_AARCH64 = Machine("aarch64", "aarch64")
MACHINES = {m.name: m for m in (_V3, _V4, _AARCH64, Machine("generic", None))}
NATIVE = "native"


def _native() -> Machine:
    family = family_of(platform.machine())
    if family == "aarch64":
        return _AARCH64.extended("ASIMDDP", "-march=armv8.2-a+dotprod", fields.SIGNED_QUADS)
    for level in (_V4, _V3):
        if all(map(has_feature, level.features)):
            tuned = level._replace(flags=(*level.flags, "-mtune=native"))
            return tuned.extended("AVX512VNNI", "-mavx512vnni", fields.UNSIGNED_QUADS)
    return Machine(family, family)


def machine_named(name: str) -> Machine:
    if name == NATIVE:
        return _native()
    if name not in MACHINES:
        names = [NATIVE, *MACHINES]
        hint = did_you_mean(name, names) or f" (there are {', '.join(names)})"
        raise Error(f"there is no CPU named {name!r}{hint}")
    return MACHINES[name]
