"""Reading a program from a file, from bytes or from text."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

from relaylite.errors import Error, Source, Span
from relaylite.formats.files import FilePath, reading
from relaylite.ir.nodes import Program
from relaylite.limits import MAX_FILE_BYTES, collector_paused
from relaylite.syntax.dumps import find_module
from relaylite.syntax.logs import Printed
from relaylite.syntax.lowering import lower
from relaylite.syntax.tree import Tree

_SAMPLE = 4096  # how much is looked at to tell what a file is, or kept of a line of metadata
_WESTERN = ("cp1252", "latin_1")  # the second is valid for any bytes
_PIECE = 1 << 24  # bytes read at a time from a pipe
# What tvm.ir.save_json writes, perhaps in a Markdown fence.
_SAVED = re.compile(r'\ufeff?\s*+(?:```\w*\s++)?\{\s*"(?:root|nodes|b64ndarrays|attrs)"\s*:')


# Picks one of the modules in a log.
Chooser: TypeAlias = Callable[[Source], Printed]


def read_bytes(path: FilePath) -> bytes:
    """A whole file, unless it is too large to be a program."""
    name = os.fspath(path)
    with reading(path) as file:
        _require_size(size := os.fstat(file.fileno()).st_size, name)
        pieces = [file.read(size)]
        while piece := file.read(_PIECE):  # a pipe does not tell its size
            pieces.append(piece)
            _require_size(size := size + len(piece), name)
    return b"".join(pieces)


def parse_bytes(data: bytes, name: str, choose: Chooser | None = None) -> Program:
    _require_size(len(data), name)
    return parse_text(decode(data), name, choose)


def parse_text(
    text: str, name: str = "<string>", choose: Chooser | None = None, *, is_plugin: bool = False
) -> Program:
    with collector_paused():
        tree = (_saved_tree if _SAVED.match(text) else read_tree)(text, name, choose)
        if tree.errors:  # names that a broken definition hides would only add noise
            raise Error(tree.errors)
        if not tree.items or (tree.pasted and tree.items[-1].kind == "VERSION"):
            raise Error("expected a Relay program, found none", Span(tree.source, 0, 0))
        program, errors = lower(tree, is_plugin=is_plugin)
    if errors:
        raise Error(errors)
    return program


def source_of(text: str, name: str) -> Source:
    _require_size(len(text), name)
    if text.count("\0", 0, _SAMPLE) > max(1, min(len(text), _SAMPLE) / 100):  # one gets a position
        raise Error(f"{name} is not text; expected a Relay program")
    text = text.removeprefix("\ufeff")
    if "\r" in text:  # a carriage return alone ends a line too
        text = re.sub(r"\r(?!\n)", "\n", text)
    return Source(name, text)


def read_tree(text: str, name: str = "<string>", choose: Chooser | None = None) -> Tree:
    """The syntax tree of the module in a text, with its syntax errors if it has any."""
    text = (source := source_of(text, name)).text
    tree = find_module(source, choose(source) if choose else None)
    if tree.metadata_start is not None and not tree.errors:
        # Spans outlive the tree, and should not keep the weights' base64 alive.
        last = max([tree.metadata_start, *(item.end for item in tree.items)])
        tree.source.text = text[:last] + text[last : last + _SAMPLE].partition("\n")[0]
    return tree


def _saved_tree(text: str, name: str, choose: Chooser | None) -> Tree:
    from relaylite.syntax.saved import saved_tree

    if choose:
        choose(Source(name, ""))  # refuses any module but the first
    return saved_tree(source_of(text, name))


def decode(data: bytes) -> str:
    """Text in Unicode, or in the encoding that Windows uses in the West."""
    from charset_normalizer import from_bytes

    # The library knows UTF-16 only by its mark. `json` knows it by ASCII, such as a bracket.
    places = [found.start() & ~1 for found in re.finditer(rb"^|[\s(){}]", data[:_SAMPLE])]
    forms = Counter(json.detect_encoding(data[at : at + 4]) for at in places)
    encodings = ["utf_16", "utf_32", forms.most_common()[0][0].removesuffix("-sig"), *_WESTERN]
    # With no sample to weigh, the first valid one is taken. The library's scores are made for
    # prose, and by them some programs in UTF-8 are Windows-1252, or Chinese in UTF-16.
    readings = from_bytes(data, 1, chunk_size=0, cp_isolation=encodings, preemptive_behaviour=False)
    return str(readings.best())


def _require_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise Error(f"{name} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB for a program")
