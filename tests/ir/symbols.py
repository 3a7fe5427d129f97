"""Evaluates guards and traced sizes as the Python that their text is."""

from functools import cache

from relaylite.ir.guards import Traced


@cache
def _compiled(text):
    return compile(text, "<formula>", "eval")


def evaluated(formula, values):
    return eval(_compiled(str(formula)), {}, values)


def passes(tracer, values):
    return all(evaluated(guard, values) for guard in tracer.guards)


def value_at(value, values):
    """Nested tuples and lists, with a number for each traced size."""
    if isinstance(value, tuple | list):
        return type(value)(value_at(item, values) for item in value)
    return evaluated(value, values) if isinstance(value, Traced) else value


def decisions(tracer):
    """The guards, but for those that only keep a symbol from 0 and 1."""
    given = {f"{name} >= 2" for name in tracer.example}
    return [str(guard) for guard in tracer.guards if str(guard) not in given]
