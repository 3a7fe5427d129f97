"""Checking small programs, written with short names for tensor types."""

import re

import pytest

from relaylite.checker.check import check_program
from relaylite.errors import Error
from relaylite.syntax.reader import parse_text


def spelled(text):
    """`F[2, ?]` is short for `Tensor[(2, ?), float32]`."""
    return re.sub(r"\bF\[([^\]]*)\]", r"Tensor[(\1), float32]", text)


def check(text):
    return check_program(parse_text(spelled(text)))


def main_type(text):
    return check(text).functions["main"].type


def errors(text):
    program = parse_text(spelled(text))
    with pytest.raises(Error) as raised:
        check_program(program)
    return raised.value.diagnostics
