"""Dumps in the cells and the outputs of Jupyter notebooks."""

import json

import pytest

from relaylite.errors import Error
from relaylite.syntax.reader import parse_text
from tests.syntax.test_dumps import BODY, OTHER, VERSION, WEIGHTED, fenced, read


def lines(text):
    return text.splitlines(keepends=True)


def stream(text):
    return {"name": "stdout", "output_type": "stream", "text": lines(text)}


def result(text):
    data = {"image/png": "iVBORw0KGgo=", "text/plain": lines(text)}
    return {"data": data, "output_type": "execute_result"}


def code(source, *outputs):
    return {"cell_type": "code", "metadata": {}, "outputs": outputs, "source": lines(source)}


def notebook(*cells, **options):
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4}, **{"indent": 1} | options)


NAMED = 'def @main(%größe: float32, %"a b": float32) { %größe + %"a b" } // \U0001f642\n'
PLACES = {
    "printed": lambda text: code("print(mod)", stream(text)),
    "printed among other lines": lambda text: code("f()", stream(f"done\n{text}took 3 s\n")),
    "printed in two parts": lambda text: code(
        "f()", stream("".join(lines(text)[:1])), stream("".join(lines(text)[1:]))
    ),
    "a result": lambda text: code("mod", result(text)),
    "in the source": lambda text: code(f'mod = parse("""\n{text}""")\nrun(mod)'),
    "in Markdown": lambda text: {"cell_type": "markdown", "source": lines(fenced(text))},
    "in one string": lambda text: {"cell_type": "raw", "source": text},
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("module", [BODY, VERSION + BODY, WEIGHTED, NAMED], ids=range(4))
@pytest.mark.parametrize("options", [{}, {"indent": None, "ensure_ascii": False}], ids=range(2))
def test_a_module_is_found(place, module, options):
    text = notebook(code("import tvm"), PLACES[place](module), code("x = 1 % 2"), **options)
    assert read(text) == read(module)


def test_a_result_may_be_the_repr_of_the_text():
    assert read(notebook(code("mod.astext()", result(repr(VERSION + BODY))))) == read(BODY)


@pytest.mark.parametrize(
    "cells",
    [
        [code("a", stream(OTHER)), code("b", stream(BODY))],
        [code("a", stream(OTHER[:-9])), code("b", stream(BODY))],
        [code("a", stream(OTHER), stream(BODY))],
        [code(f'print(optimise(parse("""{OTHER}""")))', stream(BODY))],
    ],
)
def test_the_last_module_as_the_notebook_shows_them_is_read(cells):
    printed, notes = read(notebook(*cells))
    assert printed == read(BODY)[0]
    assert "2 modules; reading the last" in notes[0]


def test_positions_are_those_of_the_file():
    text = notebook(code("f()", stream(BODY.replace('"int32")', '"int32", oops=1)'))))
    with pytest.raises(Error) as caught:
        parse_text(text)
    assert text.splitlines()[caught.value.line - 1][caught.value.column - 1 :].startswith("oops")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (notebook(code("import tvm")), "expected a Relay program, found none"),
        (notebook(code("f()", stream(BODY)))[:-90], "notebook is damaged or cut short"),
        ('{"cells": [3]}', "found other JSON"),
        (notebook(code("@R.function\ndef main(x): ...")), "this is Relax, not Relay"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(Error, match=message):
        parse_text(text)
