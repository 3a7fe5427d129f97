"""A test that takes `cupy` runs on the stand-in, and again, marked `gpu`, on a real device."""

import warnings

import pytest

from relaylite.errors import Notice


@pytest.fixture(autouse=True)
def _no_fallback():
    """Falling back to level 1 or to a simulated device would give right answers too."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", Notice)
        yield


@pytest.fixture
def stand_in():
    pytest.importorskip("cupy", exc_type=ImportError)
    from tests.cuda import emulator
    from tests.cuda.stand_in import installed

    if emulator.COMPILER is None:
        pytest.skip("the stand-in builds kernels with c++, which is not installed")
    with installed() as module:
        yield module


@pytest.fixture
def counts(stand_in):
    """What the stand-in has been asked to do."""
    from tests.cuda.arrays import GPU

    return GPU


@pytest.fixture
def real_cupy():
    module = pytest.importorskip("cupy", exc_type=ImportError)
    try:
        module.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        pytest.skip(f"no GPU: {error}")
    return module


@pytest.fixture(params=["stand_in", pytest.param("real_cupy", marks=pytest.mark.gpu)])
def cupy(request):
    return request.getfixturevalue(request.param)
