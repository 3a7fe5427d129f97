"""Modules that TVM has lowered to TIR kernels, and variables that two functions share."""

import pickle

import numpy as np
import pytest

import relaylite
from relaylite.editor.formatting.formatter import format_bytes
from relaylite.editor.server.analysis import Analysis
from relaylite.errors import Notice
from tests.cli.harness import call, succeed, written
from tests.support import LEVELS, checked, run

pytestmark = pytest.mark.filterwarnings("error::relaylite.errors.Notice")

VERSION = '#[version = "0.0.5"]\n'
T = "Tensor[(2, 3), float32]"
KERNEL = """@twice = primfn(a_1: handle, b_1: handle) -> ()
  attr = {"global_symbol": "twice", "note": "}", "target": Target(kind='c', keys={'cpu'})}
  buffers = {b: Buffer(b_2: Pointer(global float32), float32, [6], []),
             a: Buffer(a_2: Pointer(float32), float32, [2, 3], [])}
  buffer_map = {a_1: a, b_1: b} {
  for (i: int32, 0, 6) "parallel" {
    b[i] = (a[i]*2f32) /* ; %0 = */
  }
}
"""
CALLER = f"""def @main(%x: {T}) {{
  %0 = (%x,);
  call_lowered(@twice, %0, metadata={{"all_prim_fn_vars"=['twice']}}) /* ty={T} */
}}
"""
VM = f"""def @main(%x: {T}) {{
  let %shape = vm.shape_of(%x, dtype="int64");
  let %room = memory.alloc_storage(24i64, %shape, 64i64);
  let %y = memory.alloc_tensor(%room, 0i64, %shape, const_shape=None, assert_shape=[2, 3]);
  let %done = vm.invoke_tvm_op(@twice, (%x,), (%y,), __dict__={{"Primitive"=1}});
  let %freed = memory.kill(%x);
  vm.reshape_tensor(%y, %shape, newshape=[?, 2])
}}
"""


def result_of(text):
    return checked(text).values()[-1].type


@pytest.mark.parametrize("kernel", [KERNEL, KERNEL.removeprefix("@twice = "), ""])
@pytest.mark.parametrize(("main", "type"), [(CALLER, T), (VM, "Tensor[(?, 2), float32]")])
def test_checked_and_printed(main, type, kernel):
    printed = str(module := checked(f"{VERSION}{main}\n{kernel}"))
    assert f"-> {type} {{" in printed
    assert (KERNEL in printed) == bool(kernel)
    assert str(checked(printed)) == str(pickle.loads(pickle.dumps(module))) == printed
    assert (KERNEL.encode() in format_bytes(printed.encode(), "m.rly")) == bool(kernel)


def test_a_call_without_a_comment_has_the_type_of_its_kernel():
    assert "-> Tensor[(6), float32] {" in str(checked(CALLER.replace(f"/* ty={T} */", "") + KERNEL))


def test_passes_keep_writes_and_kernels():
    pipeline = "inline,fold-constant,eliminate-common-subexpr,eliminate-dead-code,fuse-ops"
    printed = str(relaylite.transform(checked(VM + KERNEL), pipeline))
    assert printed.index("invoke_tvm_op") < printed.index("kill") < printed.index("reshape_tensor")
    assert KERNEL in printed


@pytest.mark.parametrize(
    ("text", "message", "line"),
    [
        (CALLER + KERNEL.replace("[6]", "[7]"), "buffer 2: expected Tensor[(7), float32]", 3),
        (CALLER.replace("(%x,)", "(%x, %x)") + KERNEL, "takes 2 buffers, not 3", 3),
        (CALLER.replace("(%x,)", "%x"), "inputs: expected a tuple", 3),
        (CALLER.replace(f"/* ty={T} */", ""), "nothing shows its type", 3),
        (VM.replace("(%room, 0", "(%x, 0"), "storage: expected Storage", 4),
        (VM.replace("24i64", "24f"), "size: expected integers", 3),
        (VM.replace("[2, 3]", "[6]"), "a length of 1, found 2", 4),
        (CALLER + KERNEL[:-3], "this primfn is cut short", 5),
    ],
)
def test_faults(text, message, line):
    with pytest.raises(relaylite.Error) as caught:
        checked(text)
    assert message in caught.value.diagnostics[0].message
    assert caught.value.line == line


@pytest.mark.parametrize("text", [CALLER + KERNEL, VM])
def test_an_editor_finds_no_fault(text):
    assert Analysis(text).diagnostics == []


@pytest.mark.parametrize("main", [CALLER, VM])
def test_drawn_but_not_run(main, tmp_path):
    file = written(tmp_path, main + KERNEL)
    succeed("view", file, "-o", tmp_path / "m.dot")
    assert "@twice" in (tmp_path / "m.dot").read_text()
    ending = call("run", file)
    assert ending.status == 1
    assert ending.err.count("cannot be run: TVM has lowered this module") == 1


@pytest.mark.filterwarnings("default::relaylite.errors.Notice")
@pytest.mark.parametrize("title", ["After Running Pass: {}\n", ""])
def test_a_build_log_opens_at_its_last_relay(title, tmp_path):
    stages = {
        "InferType": f"def @main(%x: {T}) {{\n  %x + %x\n}}\n",
        "tir.Simplify": KERNEL,
        "LowerTE": CALLER + "\n" + KERNEL,
        "tir.MakePackedAPI": KERNEL,
        "tir.Filter": "",
    }
    log = "".join(f"{title.format(name)}{VERSION}{text}\n" for name, text in stages.items())
    file = written(tmp_path, log)
    with pytest.warns(Notice, match="the last with Relay in it"):
        assert "call_lowered" in str(relaylite.load(file))
    assert "error" not in succeed("check", file, "--list-modules").out
    succeed("run", file, "--module", 1)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("%0 = %x * %x; %1 = fn (%x-malformed-ir) { %0 + 1 }; %1(%0)", 82),
        ("%0 = %y * %y; %1 = fn (%y: int32) { %0 + %x }; %1(5)", 28),
        ("free_var %y: int32; %0 = -%y; %1 = fn (%y-malformed-ir) { %0 }; %1(%x)", -3),
        ("let %z = -%x; %1 = fn (%x-malformed-ir) { %z + %x }; %1(10)", 7),
        ("%0 = fn (%k: int32) { %k * %k + %x }; %1 = fn (%x-malformed-ir) { %0(2) }; %1(%0(1))", 8),
    ],
)
def test_a_graph_binding_outside_the_function_of_its_parameter(body, expected, level):
    assert run(f"def @main(%x: int32) {{ {body} }}", np.int32(3), level=level) == expected


def test_two_global_functions_share_a_body():
    text = "def @f(%x: int32) { %0 = %x * 2; %0 + 1 } def @main(%x-malformed-ir) { @f(%0) }"
    assert run(text, 5) == 21


def test_a_parameter_is_still_unknown_outside_its_function():
    with pytest.raises(relaylite.Error, match="%y is not in scope"):
        checked("def @main() { %0 = -%y; %1 = fn (%y: int32) { %0 }; %1(%0) }")


def test_sharing_that_doubles_in_every_line():
    names = [f"%x{n}" for n in range(40)]
    lines = [f"%{n + 1} = %{n} + (fn (%x{n}-malformed-ir) {{ %{n} }})(1);" for n in range(40)]
    with pytest.raises(relaylite.Error, match="share too many graph bindings"):
        checked(f"fn ({', '.join(names)}) {{ %0 = {' + '.join(names)}; {' '.join(lines)} %40 }}")
