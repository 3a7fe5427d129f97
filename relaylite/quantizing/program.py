"""Quantizing a program from end to end: simplifying, calibrating and rewriting."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from relaylite.checker.check import check_program
from relaylite.errors import Error, warn
from relaylite.ir.nodes import Apply, Program, Var
from relaylite.ir.traversal import all_bindings
from relaylite.passes.base import Context
from relaylite.passes.dead_code import without_dead_code
from relaylite.passes.pipeline import SIMPLIFYING, parse_pipeline, run_pipeline
from relaylite.quantizing.batches import Data, refuse_unbound_weights
from relaylite.quantizing.calibration import Calibration
from relaylite.quantizing.layers import PRODUCTS, Network
from relaylite.quantizing.names import Keep, Names
from relaylite.quantizing.rewriting import Narrow, Quantizer
from relaylite.runtime.preparation import runnable_part


class Quantization(NamedTuple):
    """The quantized program as `result`, and what it takes to measure its errors."""

    result: Program
    simplified: Program  # in float32; the fields below speak of its variables
    network: Network
    narrow: Mapping[Var, Narrow]
    calibration: Calibration
    names: Names


def quantize_program(program: Program, data: Iterable[Data], keep: Iterable[str]) -> Quantization:
    """Quantize the @main of a checked program whose weights are constants."""
    names = Names(program)
    kept = Keep(keep, names)
    simplified = _simplified(program)
    network = Network(simplified.function("main").body, kept)
    _require_layers(simplified, network)
    calibration = Calibration(simplified, network, names)
    calibration.read(data)
    kept.warn_of_idle_words()
    _warn_of_float_products(simplified, network)
    quantizer = Quantizer(network, calibration)
    result = check_program(without_dead_code(quantizer.run(simplified)))
    return Quantization(result, simplified, network, quantizer.narrow, calibration, names)


def _simplified(program: Program) -> Program:
    """The program with its calls inlined, and each batch norm as a constant factor and shift."""
    passes = parse_pipeline(SIMPLIFYING)
    return check_program(run_pipeline(runnable_part(program, "main"), passes, Context()))


def _require_layers(program: Program, network: Network) -> None:
    if network.candidates:
        return
    main = program.function("main")
    refuse_unbound_weights(program, main.params)
    layer = "nn.conv2d, nn.dense or nn.matmul with constant float32 weights"
    problem = f"@main has no {layer}, outside branches, loops and fused functions"
    raise Error(f"there is nothing to quantize: {problem}", main.span)


def _warn_of_float_products(program: Program, network: Network) -> None:
    if not network.layers:
        warn("every layer is kept, so nothing is quantized")
    others = [
        (binding.expr.op.name, binding.span)
        for binding in all_bindings(program)
        if isinstance(binding.expr, Apply) and type(binding.expr.op) in PRODUCTS
        if binding.var not in network.candidates
    ]
    if others:
        (name, span), more = others[0], f", like {len(others) - 1} more" * (len(others) > 1)
        needs = "constant float32 weights, an unsplit layout, and a place in @main's own block"
        warn(f"this {name} is not quantized{more}: a layer needs {needs}", span, "note")
