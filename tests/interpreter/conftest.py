"""The language means the same at every level, so each test here runs at all of them."""

import pytest

import relaylite
from tests.support import LEVELS


@pytest.fixture(params=LEVELS, ids=lambda level: f"O{level}")
def build(request):
    return lambda text: relaylite.compile(relaylite.parse(text), opt_level=request.param)
