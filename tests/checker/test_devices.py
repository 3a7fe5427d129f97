import pytest

from relaylite.checker.devices import names_devices, placement
from relaylite.errors import Error
from relaylite.ir.devices import HOST, Device
from tests.checker.programs import check, errors

CPU, GPU = 'virtual_device="cpu:0"', 'virtual_device="cuda:0"'
UP = 'src_virtual_device="cpu:0", dst_virtual_device="cuda:0"'
FIRM = "constrain_result=True"
CUDA = Device.parse("cuda:0")


@pytest.mark.parametrize(
    "text",
    [
        f"def @main(%x {{{CPU}}}: F[4]) {{\n on_device(%x, {GPU}) }}",
        f"def @main(%x {{{GPU}}}: F[4]) {{\n device_copy(%x, {UP}) }}",
        f"def @main(%x: F[4], {CPU}) {{\n device_copy(%x, {UP}) }}",
        f"def @main(%x: F[4], {CPU}) {{\n on_device(exp(%x), {GPU}) }}",
        f"def @main(%x: F[4]) {{ %0 = exp(%x); (on_device(%0, {CPU}),\n on_device(%0, {GPU})) }}",
        f"def @main(%x: F[4]) {{ let %y {{{CPU}}} =\n on_device(exp(%x), {GPU}); %y }}",
        f"def @main(%x: F[4]) {{ on_device(1f, {CPU}, {FIRM}) +\n on_device(%x, {GPU}, {FIRM}) }}",
        f"def @f(%a: F[4], {CPU}) {{ -%a }}\n def @main(%x: F[4]) {{ -on_device(@f(%x), {GPU}) }}",
        f"def @f(%l {{{CPU}}}: Tree[()]) {{ 1 }}\n def @main(%l {{{GPU}}}: Tree[()]) {{ @f(%l) }}",
        'def @main(%x {virtual_device="cuda:1"}: F[4]) {\n' + f"on_device(%x, {GPU}) }}",
    ],
)
def test_contradiction_shows_both_lines(text):
    (error,) = errors(text)
    assert "contradictory devices" in error.message
    assert (error.line, [note.line for note in error.related]) == (2, [1])


@pytest.mark.parametrize(
    "body",
    [
        "%x + %y",
        f"on_device(exp(%x), {GPU})",
        'on_device(%y, virtual_device="cuda")',
        f"let %a = on_device(-%x, {GPU}); let %b = on_device(-%y, {CPU}); %a + %b",
        f"device_copy(on_device(exp(%y), {GPU}), {UP})",
        f"on_device(%x, {GPU}, {FIRM}, constrain_body=False) + %y",
        f"on_device(shape_of(%x), {GPU})",
        f"%0 = 1f; (on_device(%0, {CPU}), on_device(%0, {GPU}))",
    ],
)
def test_what_a_copy_can_settle_is_no_error(body):
    assert names_devices(check(f"def @main(%x {{{CPU}}}: F[4], %y {{{GPU}}}: F[4]) {{ {body} }}"))


def test_program_without_devices_names_none():
    assert not names_devices(check("def @main(%x: F[4]) { let %f = fn (%a) { -%a }; %f(%x) }"))


def test_placement_follows_operands_copies_and_kernels():
    program = check(
        f"""def @main(%x {{{CPU}}}: F[4]) {{
          let %up = device_copy(%x, {UP});
          let %one = ones(shape=[4], dtype="float32");
          let %kernel = fn (%p: F[4], %q: F[4], Primitive=1) {{ %p + %q }};
          let %sum = %kernel(%up, %one);
          let %shape = shape_of(%sum);
          let %size = meta[relay.Constant][0] /* ty=Tensor[(1), int32] */;
          let %flat = dyn.reshape(%sum, %size);
          let %idle = 1f;
          %flat
        }}"""
    )
    default = Device.parse("cuda:1")
    found = {var.name: device for var, device in placement(program, default).items()}
    assert {found[name] for name in ("up", "one", "p", "q", "sum", "flat")} == {CUDA}
    assert {found[name] for name in ("x", "shape", "size")} == {HOST}
    assert found["idle"] == default


def test_placement_refuses_a_missing_copy():
    program = check(f"def @main(%x {{{CPU}}}: F[4], %y {{{GPU}}}: F[4]) {{ %x + %y }}")
    with pytest.raises(Error, match="contradictory devices"):
        placement(program, HOST)
