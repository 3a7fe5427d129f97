"""How long an editor waits for the language server, on the text of ResNet-50.

    python benchmarks/language_server.py [FILE]

Times are wall-clock, from sending a message over stdio to having the answer. The peer is checking
the same text within this process.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

from lsprotocol import types as lsp
from networks import NETWORKS

import relaylite

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.editor.client import Editor

ROUNDS = 15


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1e3


def measure(text: str) -> dict[str, list[float]]:
    editor = Editor()
    times = {"diagnostics on opening": [milliseconds(lambda: editor.write(text))]}
    lines = text.split("\n")
    line = max(number for number, code in enumerate(lines) if " = " in code)
    cursor = lsp.Position(line, lines[line].rindex("%") + 1)
    screen = lsp.Range(lsp.Position(max(0, line - 60), 0), cursor)
    half_typed = "\n".join([*lines[:line], "  %9999 = nn.relu(", *lines[line:]])
    unused = half_typed.replace("%9999 = nn.relu(", "%9999 = nn.relu(%0);")
    actions: dict[str, Callable[[], object]] = {
        "relaylite.check, in process": lambda: relaylite.check(relaylite.parse(text)),
        "diagnostics, with a syntax error": lambda: editor.write(half_typed),
        "diagnostics, with an unused line": lambda: editor.write(unused),
        "diagnostics": lambda: editor.write(text),
        "hover": lambda: editor.ask("hover", lsp.HoverParams, position=cursor),
        "hints for 60 lines": lambda: editor.ask("inlay_hint", lsp.InlayHintParams, range=screen),
        "completion": lambda: editor.ask("completion", lsp.CompletionParams, position=cursor),
    }
    for _ in range(ROUNDS):
        for name, action in actions.items():
            times.setdefault(name, []).append(milliseconds(action))
    editor.close()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="another text to measure")
    file = parser.parse_args().file
    text = file.read_text("utf-8") if file else NETWORKS["resnet50"]().text
    print(f"{len(text):,} characters; {ROUNDS} rounds\n{'':34}{'best':>8}{'median':>8}  ms")
    for name, times in measure(text).items():
        print(f"{name:34}{min(times):8.0f}{statistics.median(times):8.0f}")


if __name__ == "__main__":
    main()
