"""An operator in words, from its definition: for the operator reference and for hover text."""

import inspect
import typing

from relaylite.ir.attributes import Unused, describe, show
from relaylite.ir.operator import REQUIRED, Field, Op, Operand
from relaylite.ir.types import TupleType


def signature(op: type[Op]) -> str:
    """A call with every operand, and every attribute that has an effect, such as `f(%x, k=1)`.

    An optional operand is in brackets, a tuple in parentheses, and a required attribute is `...`.
    """
    operands = [_operand(operand) for operand in op.operands()]
    attributes = [
        f"{name}={'...' if field.default is REQUIRED else show(field.default)}"
        for name, field in effective_fields(op).items()
    ]
    return f"{op.name}({', '.join(operands + attributes)})"


def description(op: type[Op]) -> str:
    """What the operator does and what its attributes take, as paragraphs of Markdown."""
    paragraphs = "\n\n".join([*_explanations(op), _attribute_notes(op)]).split("\n\n")
    return "\n\n".join(" ".join(text.split()) for text in paragraphs if text)


def _operand(operand: Operand) -> str:
    text = f"({operand.name}...)" if operand.kind is TupleType else f"%{operand.name}"
    return f"[{text}]" if operand.optional else text


def effective_fields(op: type[Op]) -> dict[str, Field]:
    """The attributes that are not merely accepted."""
    return {name: field for name, field in op.fields().items() if field.annotation != Unused}


def _explanations(op: type[Op]) -> list[str]:
    """The operator's docstring, then those of abstract bases that explain a further attribute."""
    texts = [inspect.getdoc(op) or ""]
    for note in [base.__doc__ or "" for base in op.__mro__[1:] if "name" not in vars(base)]:
        if any(f"`{name}`" in note and f"`{name}`" not in "".join(texts) for name in op.fields()):
            texts.append(inspect.cleandoc(note))
    return texts


def _attribute_notes(op: type[Op]) -> str:
    """What a default does not show: the choices, the kind if there is no value, what is ignored."""
    notes = [
        f"`{name}` is {describe(field.annotation)}."
        for name, field in effective_fields(op).items()
        if field.default in (REQUIRED, None)
        or typing.get_origin(field.annotation) is typing.Literal
    ]
    if ignored := [f"`{name}`" for name in op.fields() if name not in effective_fields(op)]:
        notes.append(f"Accepted and ignored: {', '.join(ignored)}.")
    return " ".join(notes)
