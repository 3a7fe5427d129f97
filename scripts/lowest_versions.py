"""Print the lowest version that pyproject.toml allows of each dependency, as pip's constraints."""

import re
import tomllib
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1] / "pyproject.toml"


def pins() -> list[str]:
    project = tomllib.loads(PROJECT.read_text(encoding="utf-8"))["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    floors = (
        re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", line) for group in groups for line in group
    )
    return sorted({f"{found[1]}=={found[2]}" for found in floors if found})


if __name__ == "__main__":
    print("\n".join(pins()))
