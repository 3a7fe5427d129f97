"""What holds for every well-typed program. `--hypothesis-profile=search` tries many more."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import relaylite
from relaylite.api import checked_program
from relaylite.ir.dtypes import DType
from relaylite.syntax.printer import print_program
from relaylite.values.sizes import size_mismatch
from tests.passes.harness import (
    OFFLOADED,
    PATTERNS,
    after,
    assert_well_formed,
    executable,
    pass_calls,
)
from tests.properties.programs import examples, generate
from tests.properties.values import oddly_laid_out

pytestmark = pytest.mark.filterwarnings("ignore:.*(simulated on the host|nothing goes to npu)")

seeds = st.integers(0, 2**32)
samples = seeds.map(generate)
_OPTIONS = ["fuse-ops{max_ops=2}", "fuse-ops{max_args=3}", "plan-devices{default=cpu:1}"]
# Mixed precision is asked to change results, so it has a property of its own.
exact_passes = st.sampled_from(sorted({*pass_calls(), *_OPTIONS} - {"to-mixed-precision"}))


@examples(15)
@given(samples)
def test_printed_text_reads_back_as_the_same_program(sample):
    text = relaylite.to_text(sample.module())
    assert relaylite.to_text(relaylite.parse(text)) == text
    typed = relaylite.parse(relaylite.to_text(sample.module(), types=True))
    assert relaylite.to_text(relaylite.check(typed)) == text
    sample.assert_gives(relaylite.compile(relaylite.parse(text), opt_level=0)(sample.inputs))


@examples(15)
@given(samples)
def test_the_inferred_type_is_the_type_computed(sample):
    main = checked_program(sample.module()).functions["main"]
    names = {}
    for param in main.params:
        assert size_mismatch(sample.inputs[param.name], param.type, names) is None
    for type, value in zip(main.result_type.fields, sample.results, strict=True):
        assert type.dtype is DType.of(value.array)
        assert size_mismatch(value.array, type, names) is None


def assert_level_agrees(sample, level, seed):
    """The second call finds a used arena, and inputs of any strides."""
    exe = relaylite.compile(sample.module(), opt_level=level)
    first = exe(sample.inputs)
    rng = random.Random(seed)
    second = exe({name: oddly_laid_out(array, rng) for name, array in sample.inputs.items()})
    sample.assert_gives(first)
    sample.assert_gives(second)
    arrays = [*first, *second, *sample.inputs.values()]
    for index, result in enumerate([*first, *second]):
        assert not any(np.shares_memory(result, other) for other in arrays[index + 1 :])


@pytest.mark.parametrize("level", [0, 1])
@examples(20)
@given(samples, seeds)
def test_library_levels_agree(level, sample, seed):
    assert_level_agrees(sample, level, seed)


@pytest.mark.slow
@examples(40)
@given(samples, seeds)
def test_generated_kernels_agree(sample, seed):
    assert_level_agrees(sample, 2, seed)


@examples(15)
@given(samples, st.lists(exact_passes, min_size=1, max_size=6))
def test_any_pipeline_keeps_the_results(sample, steps):
    program = after(PATTERNS + sample.text, ",".join(steps), params=sample.params)
    sample.assert_gives(executable(program)(sample.inputs))


@examples(15)
@given(samples, st.sampled_from(["", "inline,", "plan-devices,"]), st.sampled_from([0, 1]))
def test_a_partitioned_program_keeps_the_results(sample, first, level):
    steps = f"{first}merge-composite{{compiler=npu}},partition{{compiler=npu, ops={OFFLOADED}}}"
    text = print_program(after(PATTERNS + sample.text, steps, params=sample.params))
    sample.assert_gives(relaylite.compile(relaylite.parse(text), opt_level=level)(sample.inputs))


@examples(15)
@given(samples)
def test_rewrites_into_equals_keep_the_results(sample):
    module = relaylite.parse("def @my.product(%a, %b) { %b * %a }" + sample.text)
    for pattern, replacement in (
        ("%a + %b", "%b + %a"),
        ("%a * %b", "my.product(%a, %b)"),
        ("%whole = reshape(%a); %whole", "copy(%whole)"),
    ):
        module = relaylite.rewrite(module, pattern, replacement)
        assert_well_formed(checked_program(module))
    executable = relaylite.compile(relaylite.parse(str(module)), params=sample.params, opt_level=1)
    sample.assert_gives(executable(sample.inputs))


@examples(8)
@given(samples, st.sampled_from(["float16", "bfloat16"]))
def test_mixed_precision_keeps_the_signature_and_reads_back(sample, dtype):
    program = after(sample.text, f"to-mixed-precision{{dtype={dtype}}}", params=sample.params)
    executable(program)
