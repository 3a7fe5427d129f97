"""All the files of a built model."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from relaylite.ir.guards import formula_of
from relaylite.planning.fields import words_in
from relaylite.runtime.toolchain import FLOAT_FLAGS, LANGUAGE_FLAGS
from relaylite.standalone import header
from relaylite.standalone.kernels import is_hand_written, kernel_files
from relaylite.standalone.memory import Workspace, box_of, workspace_of
from relaylite.standalone.model import Model
from relaylite.standalone.plans import PlanWriter, Shared
from relaylite.standalone.ranges import verdict_on
from relaylite.standalone.spelling import WIDTH, braced, indented
from relaylite.standalone.templating import filled

Pieces: TypeAlias = Sequence[bytes | memoryview]

# What the deepest of the small kernels takes, with room for another compiler's choices.
_SMALL_STACK = 2048
_TEMPLATES = {"reduction.h": "DEFINE_(FOLD|POSITION|RUNNING)", "direct.h": "DEFINE_[WMA]"}


class Sources(NamedTuple):
    """`files` go by their paths in the model's folder. `stack` is stated only for a small CPU."""

    files: Mapping[str, Pieces]
    workspace: Workspace
    weights: int
    stack: int | None
    slots: int


def model_flags(model: Model) -> list[str]:
    return [*LANGUAGE_FLAGS, *FLOAT_FLAGS, *model.machine.flags]


def sources_of(model: Model, *, is_shared: bool) -> Sources:
    """With `is_shared`, for a threaded library that Python calls, which has no use for make."""
    name, shared, workspace = model.interface.name, Shared(model), workspace_of(model)
    plans = "\n\n".join(_plans(shared))
    functions = "\n\n".join(_functions(shared))
    has_maps = is_shared or bool(workspace.map_scratch)
    headers = ["scalar.h", "serial.h", *["map.h"] * has_maps]
    headers += [file for file, macro in _TEMPLATES.items() if re.search(macro, functions)]
    linked = sorted(filter(is_hand_written, shared.code))
    headers += ["product.h"] * bool(linked)
    needed = [*headers, *["map.c"] * has_maps, *["library.h", "threads.c"] * is_shared]
    kernels = kernel_files(model, [*shared.kernels, *linked], needed)
    interface = '#include "kernels/library.h"' if is_shared else _entry(shared, workspace, has_maps)
    stack = _stack(shared) if model.machine.is_small else None
    texts = {
        f"{name}.h": header.header_text(shared, sum(workspace), stack),
        f"{name}.c": _model_text(shared, headers, functions, plans, interface),
        f"{name}_weights.c": filled(
            "weights.c", model.interface, alignment=shared.weights.alignment
        ),
        **{f"kernels/{file}": text for file, text in kernels.items()},
    }
    if not is_shared:
        texts |= {"main.c": header.example_text(model), "Makefile": _makefile(model, list(kernels))}
    files: dict[str, Pieces] = {path: [text.encode("ascii")] for path, text in texts.items()}
    files[f"{name}_weights.bin"] = shared.weights.pieces
    return Sources(files, workspace, shared.weights.nbytes, stack, len(shared.slots))


def _plans(shared: Shared) -> Iterator[str]:
    for number, plan in enumerate(shared.model.plans):
        writer = PlanWriter(shared, plan)
        function = writer.function(f"plan_{number}")
        yield from (*writer.definitions, function)


def _functions(shared: Shared) -> list[str]:
    """The generated ones that some launch needs."""
    wanted, texts = set(shared.code), list[str]()
    for name, text in reversed(shared.model.library.source.functions().items()):
        if name in wanted:
            texts.append(text)
            wanted.update(re.findall(r"\bfold_\d+", text))
    return texts[::-1]


def _stack(shared: Shared) -> int:
    """Fields that depend on a size are on the stack, and so are the slots and a map's operands."""
    fields = max(sum(words_in(launch.fields) for launch in plan) for plan in shared.open_fields)
    operands = workspace_of(shared.model).map_scratch // (8 * shared.model.library.chunk)
    words = fields + operands + 3 * len(shared.slots) + 4 * len(shared.model.symbols)
    return _SMALL_STACK + 4 * words + -4 * words % 256


def _model_text(
    shared: Shared, headers: Sequence[str], functions: str, plans: str, interface: str
) -> str:
    model = shared.model
    includes = [f"{model.interface.name}.h", *(f"kernels/{file}" for file in sorted(headers))]
    given = "".join(f", sizes[{index}]" for index in range(len(model.symbols)))
    return filled(
        "model.c",
        model.interface,
        includes="\n".join(f'#include "{file}"' for file in includes),
        slots=braced("enum ", shared.slots),
        prototypes="\n".join(f"void {k}(Call *, const {t} *);" for k, t in shared.kernels.items()),
        functions=functions,
        plans=plans,
        choice=indented("\n".join(_choice(shared))),
        calls=indented(
            "\n".join(f"case {n}: return plan_{n}(call{given});" for n in range(len(model.plans)))
        ),
        shapes=indented("\n".join(_shapes(shared))),
        interface=interface,
    )


def _named_sizes(model: Model) -> Iterator[str]:
    for index, size in enumerate(model.interface.sizes):
        yield f"UNUSED const int64_t {size.c_name} = sizes[{index}];"


def _choice(shared: Shared) -> Iterator[str]:
    model = shared.model
    yield from _named_sizes(model)
    for _, c_name, most in model.interface.sizes:
        yield f"if ({c_name} < 0 || {c_name} > {most}) return -1;"
    for number, plan in enumerate(model.plans):
        box = box_of(model, plan)
        if not (guards := [guard for guard in plan.guards if not verdict_on(guard, box)]):
            yield f"return {number};"
            return
        test = f"if ({' && '.join(map(shared.speller(plan).guard, guards))}) return {number};"
        yield from textwrap.wrap(test, WIDTH - 4, subsequent_indent="    ", break_long_words=False)
    yield "return -1;"


def _shapes(shared: Shared) -> Iterator[str]:
    yield from _named_sizes(shared.model)
    yield "switch (plan_for(sizes)) {"
    for number, plan in enumerate(shared.model.plans):
        yield f"case {number}:"
        speller = shared.speller(plan)
        for index, view in enumerate(plan.results):
            for axis, size in enumerate(view.shape):
                yield f"    shapes[{index}][{axis}] = {speller.formula(formula_of(size))};"
        yield f"    return {shared.model.interface.prefix}_OK;"
    yield "}"


def _entry(shared: Shared, workspace: Workspace, has_maps: bool) -> str:
    interface = shared.model.interface
    names = [size.c_name for size in interface.sizes]
    sizes = braced("(const int64_t[])", names) if names else "NULL"
    pointers = [
        "weights",
        "workspace",
        *(e.c_name for e in (*interface.inputs, *interface.results)),
    ]
    slots = braced(
        f"uintptr_t slots[{len(shared.slots)}] = ", [f"(uintptr_t){p}" for p in pointers]
    )
    run = filled(
        "run.c",
        interface,
        run=header.run_declaration(interface),
        slots=indented(slots).lstrip(),
        maps="map_fetch, map_store" if has_maps else "NULL, NULL",
        kernel_start=workspace.arena,
        map_start=workspace.arena + workspace.kernel_scratch,
        kernel_bytes=workspace.kernel_scratch,
        map_bytes=workspace.map_scratch,
        sizes=sizes,
    )
    shapes = [f"{end.c_name}_shape" for end in interface.results] or ["NULL"]
    body = indented(f"return find_shapes({sizes}, {braced('(int64_t *const[])', shapes)});")
    return run.rstrip() + f"\n\n{header.shapes_declaration(interface)} {{\n{body}\n}}" * bool(names)


def _continued(words: Sequence[str]) -> str:
    return " \\\n    ".join(textwrap.wrap(" ".join(words), WIDTH - 20, break_on_hyphens=False))


def _makefile(model: Model, kernels: Sequence[str]) -> str:
    name = model.interface.name
    objects = [f"{name}.o", f"{name}_weights.o"]
    objects += [f"{name}-{file.removesuffix('.c')}.o" for file in kernels if file.endswith(".c")]
    flags = _continued(model_flags(model))
    return filled("Makefile", model.interface, flags=flags, objects=_continued(objects))
