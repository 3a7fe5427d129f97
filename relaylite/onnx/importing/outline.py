"""A model's file without the bytes of its large tensors, which protobuf's parser would copy.

Each large `raw_data` gives way to a random token, which no file can forge, and which stands only
for a part of this same file. All else is left for protobuf to judge.
"""

import os
from typing import IO

from google.protobuf.message import DecodeError

from relaylite.formats import store
from relaylite.limits import MAX_FILE_BYTES

# The fields of onnx.proto that lead to a tensor's bytes, by their numbers.
_LEADS_TO = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {9: "raw data"},
}
_VARINT, _DELIMITED = 0, 2  # wire types
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_TOKEN_BYTES = 16
# What lies past these bounds is passed on as it is: protobuf is far quicker, and limits depth too.
_MOST_FIELDS, _MOST_DEPTH = 1 << 20, 100


class Outline:
    """`data` is the model for protobuf to parse, and `spans` has each token's part of `file`."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self._fields_left = file, _MOST_FIELDS
        self.spans: dict[bytes, range] = {}
        if (size := file.seek(0, os.SEEK_END)) > MAX_FILE_BYTES:
            raise DecodeError
        self.data = b"".join(self._pieces("model", range(size), 0))

    def _pieces(self, kind: str, span: range, depth: int) -> list[bytes]:
        """What takes the place of a message, or of raw data."""
        if kind == "raw data":
            self.spans[token := os.urandom(_TOKEN_BYTES)] = span
            return [token]
        pieces, copied, at = [], span.start, span.start
        while at < span.stop and self._fields_left and depth < _MOST_DEPTH:
            self._fields_left -= 1
            self.file.seek(at)
            number, wire_type = divmod(self._varint(), 8)
            tag_end = self.file.tell()
            if (value := self._value(wire_type, span.stop)) is None:
                break
            at, inner = value.stop, _LEADS_TO[kind].get(number)
            if inner and wire_type == _DELIMITED and len(value) >= store.LEAST_STORED_BYTES:
                parts = self._pieces(inner, value, depth + 1)
                pieces += [self._bytes(copied, tag_end), _encoded(sum(map(len, parts))), *parts]
                copied = at
        return [*pieces, self._bytes(copied, span.stop)]

    def _value(self, wire_type: int, end: int) -> range | None:
        """Where the value after a tag lies; None for a wire type that ONNX does not use."""
        if wire_type in _FIXED_BYTES:
            length = _FIXED_BYTES[wire_type]
        elif wire_type == _DELIMITED:
            length = self._varint()
        elif wire_type == _VARINT:
            self._varint()
            length = 0
        else:
            return None
        if (start := self.file.tell()) + length > end:
            raise DecodeError
        return range(start, start + length)

    def _varint(self) -> int:
        number = 0
        for shift in range(0, 64, 7):
            if not (byte := self.file.read(1)):
                break
            number |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return number
        raise DecodeError

    def _bytes(self, start: int, end: int) -> bytes:
        self.file.seek(start)
        return self.file.read(end - start)


def _encoded(number: int) -> bytes:
    """A number as a varint."""
    low = bytearray()
    while number >= 0x80:
        low.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*low, number])
