import runpy
from pathlib import Path

import pytest

from relaylite.editor.signatures import description, signature
from relaylite.ops.registry import operators


@pytest.mark.parametrize(
    "expected",
    [
        'take(%data, %indices, batch_dims=0, axis=None, mode="clip")',
        "concatenate((tensors...), axis=0)",
        'nn.pad(%data, [%value], pad_width=..., pad_mode="constant", pad_value=0.0)',
        "dyn.tile(%data, %reps)",
    ],
)
def test_signatures(expected):
    assert signature(operators()[expected.partition("(")[0]]) == expected


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("take", '`mode` is "clip" or "wrap" or "fast".'),
        ("tile", "`reps` is a list of integers."),
        ("sum", "`exclude` takes those not listed"),
        ("dyn.tile", "Accepted and ignored: `reps`."),
    ],
)
def test_descriptions(name, words):
    assert words in description(operators()[name])


def test_every_operator_describes_itself():
    assert [name for name, op in operators().items() if not op.__doc__] == []


def test_the_reference_is_up_to_date():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "operator_reference.py"))
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["reference"](), "run python scripts/operator_reference.py"
