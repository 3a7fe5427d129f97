"""The #[metadata] section, written here by hand in TVM's layout."""

import base64
import json
import struct

import pytest

import relaylite
from relaylite.errors import Error, collect_notices
from relaylite.ir.devices import Device
from relaylite.syntax.printer import print_program
from relaylite.syntax.reader import parse_text

RECORD = struct.pack("<QQiiiBBHqq2h", 0xDD5E40F096B4A13F, 0, 1, 0, 1, 0, 16, 1, 2, 4, 5, -6)


def section(key, *nodes, entries=(3,), records=(RECORD,)):
    """The given nodes are numbered from 3."""
    head = [
        {"type_key": ""},
        {"type_key": "Map", "keys": [key], "data": [2]},
        {"type_key": "Array", "data": entries},
    ]
    arrays = [base64.b64encode(record).decode() for record in records]
    return "\n#[metadata]\n" + json.dumps(
        {"root": 1, "nodes": [*head, *nodes], "b64ndarrays": arrays}
    )


def node(key, **attrs):
    return {"type_key": key, "attrs": {name: str(value) for name, value in attrs.items()}}


def string(text):
    return {"type_key": "runtime.String", "repr_str": text}


def constant(data=0, **options):
    table = section("relay.Constant", node("relay.Constant", data=data), **options)
    return "def @main() { meta[relay.Constant][0] }" + table


def last_expr(text):
    return parse_text(text).functions["main"].body.bindings[-1].expr


def test_a_constant_is_found_through_its_node():
    (binding,) = parse_text(constant(1, records=[b"", RECORD])).functions["main"].body.bindings
    assert (binding.expr.value.dtype, binding.expr.value.tolist()) == ("int16", [5, -6])
    assert not binding.expr.value.flags.writeable
    assert "b64ndarrays" not in binding.span.source.text


def test_a_record_holds_plain_values_and_positions_of_nodes():
    key = "relay.attrs.ScanopAttrs"
    table = section(key, node(key, axis=4, dtype="", exclusive=0), node("IntImm", value=-2))
    assert dict(last_expr(f"fn (%x) {{ cumsum(%x, meta[{key}][0]) }}{table}").op.attributes()) == {
        "axis": -2
    }
    key = "relay.attrs.DilateAttrs"
    array = {"type_key": "Array", "data": [5, 5]}
    table = section(key, node(key, strides=4, dilation_value=4), array, node("IntImm", value=3))
    op = last_expr(f"fn (%x) {{ nn.dilate(%x, meta[{key}][0]) }}{table}").op
    assert (op.strides, op.dilation_value) == ((3, 3), 4.0)


def test_a_device_is_the_same_as_when_it_is_spelt_out():
    table = section(
        "VirtualDevice",
        node("VirtualDevice", device_type_int=2, virtual_device_id=-1, target=4, memory_scope=0),
        node("Target", kind=5, keys=7, attrs=8, host=0),
        node("TargetKind", name=6),
        string("cuda"),
        {"type_key": "Array", "data": [6]},
        {"type_key": "Map", "keys": ["arch"], "data": [6]},
    )
    text = "fn (%x) { on_device(%x, virtual_device=meta[VirtualDevice][0]) }"
    target = "Target(kind='cuda', keys={'cuda'}, attrs={'arch': \"cuda\"})"
    assert last_expr(text + table).op.virtual_device == Device(2, None, target)
    with collect_notices() as notices:
        assert last_expr(text).op.virtual_device == Device()
    assert "left open" in notices[0].message


def test_symbolic_sizes_get_distinct_valid_names():
    variable = node("tir.Var", name=5)
    table = section("tir.Var", variable, variable, string("any dim"), entries=[3, 4])
    sizes = "meta[tir.Var][0], meta[tir.Var][1], meta[tir.Var][0], meta[tir.Mul][0]"
    program = parse_text(f"fn (%x: Tensor[({sizes}), int8]) {{ %x }}{table}")
    assert program.functions["main"].params[0].type.shape == (
        "any_dim",
        "any_dim_1",
        "any_dim",
        None,
    )


@pytest.mark.parametrize(
    "text",
    [
        constant()[:-20],
        constant(data=1),
        constant(data=-1),
        constant(data="x"),
        constant(entries=[]),
        constant(entries=[99]),
        constant(entries=[2]),
        constant(records=[RECORD[:-1]]),
        constant(records=[RECORD[:32] + struct.pack("<qq", 2**40, 2**41) + RECORD[48:]]),
        constant().replace("P6G0", "P6G*"),
        "1\n#[metadata]\n[]",
        "1\n#[metadata]\nnull",
        "1\n#[metadata]\n" + "[" * 100_000,
        "fn (%x) { sum(%x, axis=meta[Array][0]) }" + section("Array", entries=[2]),
    ],
    ids=range(14),
)
def test_damage_is_refused(text):
    with pytest.raises(Error, match="the metadata is damaged") as caught:
        parse_text(text)
    assert caught.value.line is not None


def test_an_old_record_of_a_device():
    key = "relay.attrs.OnDeviceAttrs"
    scope = node("SEScope", device_type=2, virtual_device_id=1, target=0, memory_scope=5)
    table = section(key, node(key, se_scope=4, is_fixed=1), scope, string(""))
    op = last_expr(f"fn (%x) {{ on_device(%x, meta[{key}][0]) }}{table}").op
    assert (op.virtual_device, op.constrain_result) == (Device(2, 1), True)


def entry(text, key, index):
    """An entry of a printed table, and all of that table."""
    graph = json.loads(text.partition("#[metadata]")[2])
    root = graph["nodes"][graph["root"]]
    positions = graph["nodes"][root["data"][root["keys"].index(key)]]["data"]
    return graph["nodes"][positions[index]], graph


@pytest.mark.parametrize("metadata", [True, False])
@pytest.mark.parametrize("use", ["npu.op(%x, {})", "npu.op(%x, table=[{}])"])
def test_what_an_opaque_call_cites_is_written_with_it(use, metadata):
    key = "relay.attrs.NpuAttrs"
    nodes = [
        node(key, mode=1, sizes=5, name=7, lut=8, depth=11),
        string("unused"),
        {"type_key": "Array", "data": [6, 6]},
        node("IntImm", dtype="int32", value=4),
        string("fast"),
        node("relay.Constant", data=1),
    ]
    table = section(key, *nodes, entries=(0, 3), records=(b"", RECORD))
    call = use.format(f"meta[{key}][1]")
    source = f"def @main(%x: float32) {{ {call} /* ty=float32 */ + nanf * 1f }}{table}"
    with collect_notices():
        text = relaylite.to_text(
            relaylite.transform(relaylite.parse(source), "fuse-ops"), metadata=metadata
        )
        assert relaylite.to_text(relaylite.check(relaylite.parse(text)), metadata=metadata) == text
    record, graph = entry(text, key, 1)
    assert f"meta[{key}][1]" in text
    assert record == nodes[0]
    assert graph["nodes"][5:8] == nodes[2:5]
    lut = graph["b64ndarrays"][int(graph["nodes"][8]["attrs"]["data"])]
    assert base64.b64decode(lut) == RECORD
    assert "unused" not in text


def test_a_constant_that_an_attribute_cites_keeps_its_number():
    source = constant().replace(
        "() { meta[relay.Constant][0] }", "(lut=meta[relay.Constant][0]) { nanf }"
    )
    text = print_program(parse_text(source))
    cited, graph = entry(text, "relay.Constant", 0)
    assert base64.b64decode(graph["b64ndarrays"][int(cited["attrs"]["data"])]) == RECORD
    assert str(last_expr(text).value) == "nan"
