"""The TIR kernels in a lowered module. Their text is kept, and only their buffers are read."""

import re
from collections.abc import Iterator

from relaylite.errors import Span
from relaylite.ir.dtypes import SPELLINGS
from relaylite.ir.nodes import TIR, Apply, Binding, Block, Function, Var
from relaylite.ir.types import TensorType
from relaylite.limits import MAX_RANK
from relaylite.ops.annotations import Opaque
from relaylite.ops.tvm_runtime import NOTHING, REASON

PRIMFN = "primfn"
# A brace after `=` opens one of the maps between the signature and the body.
_BRACES = re.compile(r'"[^"\n]*"|(?P<map>=\s*)?(?P<open>\{)|(?P<close>\})|(?P<head>\bprimfn\()')
_SYMBOL = re.compile(r'"global_symbol":\s*"(\w+)"')
_BUFFER = re.compile(
    r"(?<![\w.])([\w.]++): Buffer\([\w.]++(?:: (?:Pointer\([^()]*\)|handle))?, "
    r"(\w+), \[([^\[\]]*)\]"
)
_BUFFER_MAP = re.compile(r"\bbuffer_map = \{([^{}]*)\}")


def primfn_end(text: str, start: int) -> int | None:
    """Where the body of the kernel that starts there is closed."""
    depth, is_body = 0, False
    for found in _BRACES.finditer(text, text.index("(", start)):
        if found["head"]:
            break
        if found["open"]:
            is_body = is_body or not (depth or found["map"])
            depth += 1
        elif found["close"] and (depth := depth - 1) <= 0 and (is_body or depth):
            return found.end() if is_body else None
    return None


def primfn_name(text: str) -> str:
    """With its `@`. Old versions print none before the kernel."""
    if text.startswith("@"):
        return text.partition("=")[0].strip()
    return f"@{found[1] if (found := _SYMBOL.search(text)) else PRIMFN}"


def primfn_function(text: str, span: Span) -> Function:
    """A function of the kernel's buffers. With no text it is one that the module only mentions."""
    text = re.sub(r"[\0-\t\v-\x1f\x7f-\xa0]", " ", text)
    text = text if text.startswith(PRIMFN) else text.partition("=")[2].lstrip()
    buffers = list(_buffers(text))
    known = [Var(name, type, span=span) for name, type in buffers if type]
    params = tuple(known) if len(known) == len(buffers) else ()
    call = Apply(Opaque(called=PRIMFN, written=(), result=NOTHING, reason=REASON), params)
    body = Block(params, (Binding(result := Var(), call, span),), result)
    written = "\n".join(line.rstrip() for line in text.split("\n"))
    return Function(body, NOTHING, attributes=((TIR, written),), span=span)


def _buffers(text: str) -> Iterator[tuple[str, TensorType | None]]:
    """The name of each parameter's buffer, and its type if that is one of Relay's."""
    if not (mapping := _BUFFER_MAP.search(text)):
        return
    declared = {found[1]: found for found in _BUFFER.finditer(text, 0, mapping.start())}
    names = dict(re.findall(r"(?<![\w.])([\w.]++): ([\w.]+)", mapping[1]))
    for handle in re.findall(r"[(,]\s*([\w.]+):", text.partition("->")[0]):
        found = declared.get(name := names.get(handle, ""))
        if not found or found[2] not in SPELLINGS or found[3].count(",") >= MAX_RANK:
            yield name, None
        else:
            sizes = [re.fullmatch(r"\s*([0-9]{1,18})(?:i64)?", n) for n in found[3].split(",")]
            shape = [int(size[1]) if size else None for size in sizes] if found[3] else []
            yield name, TensorType(tuple(shape), SPELLINGS[found[2]])
