"""What this machine's processor is, and what it can do."""

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]


def family_of(name: str) -> str:
    """From `platform.machine()`, or a compiler's name for its target."""
    first = name.lower().partition("-")[0]
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(first, first)


def has_feature(name: str) -> bool:
    """By NumPy's names. It asks the processor, where /proc/cpuinfo may be an emulator's host's."""
    return bool(__cpu_features__.get(name))
