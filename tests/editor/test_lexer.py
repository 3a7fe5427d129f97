"""The Pygments lexer, and modules in Jupyter."""

import numpy as np
import pytest
from pygments import token
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename

import relaylite
from relaylite.editor.lexer import RelayLexer
from tests.support import function_of


def tokens(text):
    return [(kind, part) for _, kind, part in RelayLexer().get_tokens_unprocessed(text)]


@pytest.mark.parametrize(
    ("text", "part", "kind"),
    [
        ("let %input.1 = 1", "%input.1", token.Name.Variable),
        ("%onnx::Conv_12: T", "%onnx::Conv_12", token.Name.Variable),
        ("%0.1", ".1", token.Number),
        ("def @main", "@main", token.Name.Function),
        ("match? (%x)", "match?", token.Keyword),
        ("nn.conv2d(%x)", "nn.conv2d", token.Name.Builtin),
        ("nn.conv9d(%x)", "nn.conv9d", token.Name),
        ("sum(%x, shape = [1])", "shape", token.Name.Attribute),
        ("Tensor[(2), bfloat16]", "bfloat16", token.Keyword.Type),
        ("Cons(1, Nil)", "Cons", token.Name.Class),
        ("-1e-05f", "1e-05f", token.Number),
        ("meta[relay.Constant][0]", "meta[relay.Constant][0]", token.Name.Constant),
        ("/* a /* b */ c */ 1", "/* a /* b */ c */", token.Comment),
        ("/* ty=int8 span=a/*:0:0 */ 1", "/* ty=int8 span=a/*:0:0 */", token.Comment),
        ('#[metadata]\n{\n  "a": "/*"\n}\ndef', '\n{\n  "a": "/*"\n}', token.Comment),
    ],
)
def test_tokens(text, part, kind):
    assert (kind, part) in tokens(text)


def test_no_text_is_lost_or_called_an_error():
    text = "Dear all, it's 100% \"odd\n> def @f(%é) { $ } /* open"
    assert "".join(part for _, part in tokens(text)) == text
    assert token.Error not in dict(tokens(text))


def test_pygments_finds_the_plugin():
    assert isinstance(get_lexer_by_name("relay"), RelayLexer)
    assert isinstance(get_lexer_for_filename("model.rly"), RelayLexer)


def test_jupyter_gets_escaped_html_without_the_weights():
    weights = np.ones(10_000, "float32")
    text = function_of("add(%x, %w)", x=weights, w=weights).replace("%x", '%"<b>"')
    html = relaylite.transform(relaylite.parse(text), "", params={"w": weights})._repr_html_()
    assert '">add</span>' in html
    assert "&lt;b&gt;" in html
    assert len(html) < 3000
