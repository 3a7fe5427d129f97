"""Memory, copies, waits and errors on the GPU."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import relaylite
from relaylite.errors import Notice
from relaylite.runtime import cuda
from tests.cuda.support import fetched, on_gpu, result_on_gpu
from tests.support import LEVELS, assert_same, function_of, normal, run

X, W = normal(6, 8), normal(5, 8)
LAYER, LAYER_RESULT = "nn.relu(nn.dense(%x, %w))", np.maximum(X @ W.T, 0)
every_level = pytest.mark.parametrize("level", LEVELS)


@every_level
def test_inputs_are_used_where_they_are_and_left_alone(cupy, level):
    exe = on_gpu(LAYER, level, x=X, w=W)
    by_columns = cupy.array(np.ascontiguousarray(X.T)).T
    for given in (cupy.array(X), by_columns):
        assert_same(fetched(exe(given)), LAYER_RESULT, 1e-6)
        assert_same(given.get(), X)


@every_level
def test_results_belong_to_the_caller(cupy, level):
    exe = on_gpu("let %y = reshape(%x, newshape=[-1]); (%x, %y, %y, %w)", level, x=X, w=W)
    results = exe(given := cupy.array(X))
    for number, result in enumerate(results):
        result[...] = number
    assert [result.get().max() for result in results] == [0, 1, 2, 3]
    assert_same(fetched(exe(given)), (X, X.ravel(), X.ravel(), W))


@every_level
def test_a_later_call_neither_uploads_nor_waits(stand_in, counts, level):
    body = f"""let %y = {LAYER}; let %best = topk(%y, k=1, ret_type="values");
    (scatter_add(%y, %w2, %best, axis=1), gather(%y, %w2, axis=1), take(%x, %w2, mode="fast"))"""
    exe = on_gpu(body, level, x=X, w=W, w2=np.array([[4], [0], [1], [-1], [2], [3]], "int32"))
    exe(given := stand_in.array(X))
    counts.reset()
    exe(given)
    assert (counts.uploads, counts.waits) == (0, 0)


@every_level
def test_only_indices_that_the_host_has_not_seen_are_waited_for(stand_in, counts, level):
    indices = np.array([5, -6, 0], "int32")
    exe = on_gpu('take(%x, %i, axis=0, mode="fast")', level, x=X, i=indices)
    for given, waits in ((indices, 0), (stand_in.array(indices), 1)):
        counts.reset()
        result = exe(X, given)
        assert counts.waits == waits
        assert_same(fetched(result), X[indices])


@every_level
def test_an_index_out_of_range_is_an_error_and_does_not_wrap(cupy, level):
    indices = np.array([0, 6], "int32")
    exe = on_gpu('take(%x, %i, axis=0, mode="fast")', level, x=X, i=indices)
    for given in (indices, cupy.array(indices)):
        with pytest.raises(relaylite.Error, match="expected an index from -6 to 5, found 6"):
            exe(X, given)


@pytest.mark.parametrize(
    ("call", "indices", "found"),
    [
        ("gather(%x, %i, axis=0) + 1.0", np.full((1, 8), -7, "int8"), "from -6 to 5, found -7"),
        ("gather_nd(%x, %i)", np.array([[5], [8]], "int64"), "from -8 to 7, found 8"),
        ("adv_index((%x, %i))", np.array([2**64 - 1], "uint64"), f"found {2**64 - 1}"),
        ("adv_index((%x, %i * 2))", np.array([3], "int32"), "from -6 to 5, found 6"),
    ],
)
def test_the_gather_kernel_finds_a_fault_and_forgets_it(cupy, call, indices, found):
    exe, zeros = on_gpu(call, x=X, i=indices), np.zeros_like(indices)
    for place in (np.asarray, cupy.array):
        with pytest.raises(relaylite.Error, match=found):
            exe(X, place(indices))
        expected = run(function_of(call, x=X, i=zeros), X, zeros)
        assert_same(fetched(exe(X, place(zeros))), expected)


@pytest.mark.parametrize("level", [1, 2])
def test_indices_that_the_caller_could_change_are_checked_anew(cupy, level):
    indices = np.array([0, 1], "int32")
    exe = on_gpu('(%i, take(%x, %i, axis=0, mode="fast"))', level, x=X, i=indices)
    returned, _ = exe(X, indices)
    returned[1] = 6
    with pytest.raises(relaylite.Error, match="found 6"):
        exe(X, returned)


@every_level
def test_a_mixed_program_copies_both_ways(cupy, level):
    body = f'nn.dense(on_device(sort({LAYER}), virtual_device="cpu"), %w2)'
    exe = on_gpu(body, level, x=X, w=W, w2=(w2 := normal(2, 5)))
    assert_same(fetched(exe(X)), np.sort(LAYER_RESULT) @ w2.T, 1e-6)
    assert (exe.stats.copies, exe.stats.copied_bytes) == (2, 2 * LAYER_RESULT.nbytes)


@every_level
def test_a_program_for_the_cpu_can_pin_work_to_the_gpu(cupy, level):
    exe = on_gpu(f'on_device({LAYER}, virtual_device="cuda:0")', level, "cpu", x=X, w=W)
    assert_same(result := exe(cupy.array(X)), LAYER_RESULT, 1e-6)
    assert type(result) is np.ndarray
    assert exe.stats.copies >= 1


@every_level
def test_branches_and_sizes_that_depend_on_data(cupy, level):
    body = "let %places = argwhere(%x > 0.0); if (max(%x) > 1.0) { %places + 1 } else { %places }"
    assert_same(result_on_gpu(body, level, x=X), np.argwhere(X > 0).astype("int32") + 1)


@every_level
def test_another_device_than_the_current_one(stand_in, counts, level):
    exe = on_gpu(LAYER, level, "cuda:1", x=X, w=W)
    assert_same(fetched(exe(stand_in.array(X)), "cuda:1"), LAYER_RESULT, 1e-6)
    assert counts.current == 0


def test_threads_share_an_executable_and_it_can_be_pickled(cupy):
    exe = pickle.loads(pickle.dumps(on_gpu(LAYER, x=X, w=W)))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda factor: fetched(exe(X * factor)), range(16)))
    for factor, result in enumerate(results):
        assert_same(result, LAYER_RESULT * factor, 1e-6)


@pytest.mark.gpu
def test_calls_on_different_streams_do_not_share_memory(real_cupy):
    x = normal(2048, 1024)
    exe, expected = on_gpu("let %y = %x * 2.0; %y - max(%y, axis=[0])", x=x), 2 * x - (2 * x).max(0)
    streams = {factor: real_cupy.cuda.Stream(non_blocking=True) for factor in (1, 2, 4, 8)}
    results = {}
    for factor, stream in streams.items():
        with stream:
            results[factor] = exe(x * factor)
    real_cupy.cuda.Device().synchronize()
    for factor, result in results.items():
        assert_same(fetched(result), expected * factor)


@pytest.mark.gpu
def test_a_dlpack_producer_on_the_device_is_taken(real_cupy):
    array = real_cupy.array(X)
    producer = SimpleNamespace(__dlpack__=array.__dlpack__, __dlpack_device__=lambda: (2, 0))
    assert_same(fetched(on_gpu(LAYER, x=X, w=W)(producer)), LAYER_RESULT, 1e-6)


def test_a_wrong_device_number(cupy):
    with pytest.raises(relaylite.Error, match=r"there is no cuda:64: this machine has \d+ GPU"):
        on_gpu("%x", device="cuda:64", x=X)


def test_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(relaylite.Error, match=r"cuda:0 needs CuPy.*cuda12 or cuda13 extra"):
        on_gpu("%x", x=X)


def _failing(error):
    def fail(*args, **kwargs):
        raise error

    return fail


def test_no_driver(stand_in, monkeypatch):
    error = RuntimeError("cudaErrorInsufficientDriver")
    monkeypatch.setattr(stand_in.cuda.runtime, "getDeviceCount", _failing(error))
    with pytest.raises(relaylite.Error, match=r"needs an NVIDIA GPU and its driver.*Insufficient"):
        on_gpu("%x", x=X)


def test_no_cublas(stand_in, monkeypatch):
    monkeypatch.setattr(stand_in, "matmul", _failing(ImportError("no libcublas.so")))
    with pytest.raises(relaylite.Error, match=r"CuPy failed on cuda:0: no libcublas.so; install"):
        result_on_gpu(LAYER, 1, x=X, w=W)


def test_cublas_fails_at_level_2(stand_in, monkeypatch):
    error = RuntimeError("CUBLAS_STATUS_NOT_SUPPORTED")
    monkeypatch.setattr(stand_in.cuda.cublas, "gemmEx", _failing(error))
    with pytest.raises(relaylite.Error, match="CuPy failed on cuda:0: CUBLAS_STATUS_NOT_SUPPORTED"):
        result_on_gpu(LAYER, x=X, w=W)


@pytest.fixture
def disk_cache(tmp_path, monkeypatch):
    """An empty cache's folder. Each `compile` is then like the first of a process."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cuda, "_loaded", cuda._loaded.__wrapped__)
    return tmp_path / "relaylite" / "kernels"


def test_kernels_come_from_the_disk_the_second_time(cupy, disk_cache, monkeypatch):
    on_gpu(LAYER, x=X, w=W)
    assert len(list(disk_cache.glob("*.cubin"))) == 1
    monkeypatch.setattr(cupy.cuda.compiler, "compile_using_nvrtc", _failing(AssertionError()))
    assert_same(result_on_gpu(LAYER, x=X, w=W), LAYER_RESULT, 1e-6)


def test_damage_another_card_or_another_nvrtc_compile_anew(
    stand_in, counts, disk_cache, monkeypatch
):
    on_gpu(LAYER, x=X, w=W)
    [entry] = disk_cache.iterdir()
    changes = [
        lambda: entry.write_bytes(entry.read_bytes()[:999]),
        lambda: monkeypatch.setattr(stand_in.cuda.Device, "compute_capability", "80"),
        lambda: monkeypatch.setattr(stand_in.cuda.nvrtc, "getVersion", lambda: (0, 0)),
    ]
    for compilations, change in enumerate(changes, 2):
        change()
        assert_same(result_on_gpu(LAYER, x=X, w=W), LAYER_RESULT, 1e-6)
        assert counts.compilations == compilations


def test_kernels_that_cannot_be_built_leave_level_1(stand_in, monkeypatch):
    monkeypatch.setattr(stand_in.cuda, "Module", _failing(RuntimeError("CUDA_ERROR_NO_BINARY")))
    monkeypatch.setattr(cuda, "_loaded", cuda._loaded.__wrapped__)
    with pytest.warns(
        Notice, match=r"cannot be built \(CUDA_ERROR_NO_BINARY\); running at level 1"
    ):
        assert_same(result_on_gpu(LAYER, x=X, w=W), LAYER_RESULT, 1e-6)


@every_level
def test_out_of_memory_and_then_a_call_that_fits(stand_in, counts, level):
    exe = on_gpu("nn.dense(%x, %x)", level, x=(x := normal(100, 2)))
    counts.memory_limit = 10_000
    with pytest.raises(relaylite.Error, match=r"out of memory \(Out of memory allocating 40,000"):
        exe(x)
    counts.reset()
    assert_same(fetched(exe(x)), x @ x.T, 1e-6)


def test_the_stand_in_is_strict(stand_in):
    x = stand_in.array(X)
    for refused in (lambda: x + X, lambda: stand_in.sum(X), lambda: np.asarray(x)):
        with pytest.raises(TypeError, match=r"numpy.ndarray|NumPy array"):
            refused()
    for refused in (lambda: stand_in.max(x, initial=0), lambda: x.sum(where=True)):
        with pytest.raises(TypeError, match="unexpected keyword"):
            refused()
    for refused in (lambda: stand_in.errstate, lambda: x.ctypes, lambda: x.flags.writeable):
        with pytest.raises(AttributeError):
            refused()
