"""Reading a program from a file, from bytes or from text."""

import codecs
import os
import re

from relaylite.errors import Error, Source, Span
from relaylite.formats.files import FilePath, reading
from relaylite.ir.nodes import Program
from relaylite.limits import MAX_FILE_BYTES, collector_paused, reserve_stack
from relaylite.syntax.dumps import find_module
from relaylite.syntax.lowering import lower
from relaylite.syntax.tree import Tree

# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SAMPLE = 4096  # how much is looked at to guess an encoding, or kept of a line of metadata
_PIECE = 1 << 24  # bytes read at a time from a pipe


def load_file(path: FilePath) -> Program:
    return parse_bytes(read_bytes(path), os.fspath(path))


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


def parse_bytes(data: bytes, name: str) -> Program:
    _require_size(len(data), name)
    return parse_text(decode(data, name), name)


def parse_text(text: str, name: str = "<string>") -> Program:
    with collector_paused():
        tree = read_tree(text, name)
        if tree.errors:  # names that a broken definition hides would only add noise
            raise Error(tree.errors)
        if not tree.items or (tree.pasted and tree.items[-1].kind == "VERSION"):
            raise Error("expected a Relay program, found none", Span(tree.source, 0, 0))
        program, errors = lower(tree)
    if errors:
        raise Error(errors)
    return program


def read_tree(text: str, name: str = "<string>") -> Tree:
    """The syntax tree of the module in a text, with its syntax errors if it has any."""
    _require_size(len(text), name)
    reserve_stack()
    text = text.removeprefix("\ufeff")
    if "\r" in text:  # a carriage return alone ends a line too
        text = re.sub(r"\r(?!\n)", "\n", text)
    tree = find_module(Source(name, text))
    if tree.metadata_start is not None and not tree.errors:
        # Spans outlive the tree, and should not keep the weights' base64 alive.
        last = max([tree.metadata_start, *(item.end for item in tree.items)])
        tree.source.text = text[:last] + text[last : last + _SAMPLE].partition("\n")[0]
    return tree


def decode(data: bytes, name: str) -> str:
    """Text in UTF-8, UTF-16 or UTF-32, or else in the encoding that Windows uses in the West."""
    encoding = next((found for mark, found in _MARKS.items() if data.startswith(mark)), None)
    sample = data[:_SAMPLE]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if encoding is None and max(even, odd) > len(sample) / 4 > min(even, odd) * 8:
        encoding = "utf-16-be" if even > odd else "utf-16-le"
    if encoding is None and even + odd > len(sample) / 100:  # a stray NUL gets its position
        raise Error(f"{name} is not text; expected a Relay program")
    try:
        return data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding:
            raise Error(f"{name} is not valid {encoding.upper()} at byte {error.start}") from None
        return data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")


def _require_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise Error(f"{name} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB for a program")
