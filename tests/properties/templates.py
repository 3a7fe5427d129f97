"""Expressions over a value x, by family. `d` is a `Draw`.

A template may give an ill-typed expression, or raise one of `MISFITS`: another is then drawn.
"""

import math

MISFITS = (ValueError, IndexError, ZeroDivisionError)

_UNARY = """abs negative nn.relu nn.relu copy sign floor ceil round trunc exp tanh sigmoid erf sin
    log log2 sqrt rsqrt isnan isfinite logical_not bitwise_not zeros_like ones_like
    annotation.stop_fusion"""
_BINARY = """add add add subtract multiply multiply maximum minimum less equal not_equal
    greater_equal logical_and logical_xor bitwise_or bitwise_xor"""
_DIVIDING = "divide divide floor_divide trunc_divide mod floor_mod left_shift right_shift"


def _with(shape, axis, size):
    shape = list(shape)
    shape[axis] = size
    return shape


ARITHMETIC = [
    *[lambda d, x: f"{d.one_of(_UNARY)}({x})"] * 4,
    *[lambda d, x: f"{d.one_of(_BINARY)}({x}, {d.peer(x)})"] * 4,
    *[lambda d, x: f"{d.one_of(_BINARY)}({d.peer(x)}, {x})"] * 2,
    lambda d, x: f"{d.one_of(_DIVIDING)}({x}, abs({d.peer(x)}))",
    lambda d, x: f"{d.one_of(_DIVIDING)}({x}, {d.weight(x, *x.shape[-1:])})",
    lambda d, x: f"where({d.peer(x, d.one_of('bool int32'))}, {x}, {d.peer(x)})",
    lambda d, x: f"clip({x}, a_min={d.between(-2, 0)}f, a_max={d.pick([0, 1.5, 6, 'inf'])}f)",
    lambda d, x: f"nn.leaky_relu({x}, alpha={d.pick([0, 0.25, 2])}f)",
    lambda d, x: f'cast({x}, dtype="{d.pick(["float32", "float16", "bfloat16", "float64"])}")',
    lambda d, x: f'cast({x}, dtype="{d.any_dtype()}")',
    lambda d, x: f"full_like({x}, {d.tensor((), x.dtype)})",
    lambda d, x: (
        f"{d.one_of('nn.bias_add nn.prelu')}"
        f"({x}, {d.weight(x, x.shape[(a := d.axis(x))])}, axis={a})"
    ),
]


def _reshape(d, x):
    size, first = x.array.size, d.pick([n for n in (1, 2, 3, 4) if x.array.size % n == 0])
    codes = [[-1], [0, -1], [-3, -2], [first, -1], [-1, first], [first, 1, size // first], [0, -3]]
    return f"reshape({x}, newshape={d.pick([*codes, list(x.shape[::-1]), [-4, 1, -1, -2]])})"


def _slice(d, x):
    axes = d.axes(x)
    begin, end, strides = zip(*[_bounds(d) for _ in axes])
    return f"strided_slice({x}, begin={[*begin]}, end={[*end]}, strides={[*strides]}, axes={axes})"


def _bounds(d):
    return d.pick(
        [(0, 9999, 1), (1, 9999, 1), (0, -1, 1), (0, 9999, 2), (-1, -9999, -1), (0, 1, 1)]
    )


def _concatenate(d, x):
    axis = d.axis(x)
    parts = [x, d.tensor(_with(x.shape, axis, d.between(0, 3)), x.dtype), d.pick([x, d.peer(x)])]
    return (
        f"concatenate(({', '.join(map(str, d.rng.sample(parts, d.between(1, 3))))},), axis={axis})"
    )


def _widths(d, x):
    return [d.pick([[0, 0], [0, 0], d.numbers(2, 0, 2), [-1, 1]]) for _ in x.shape]


def _stretched(d, x):
    return [*d.numbers(d.between(0, 1), 1, 3), *(d.between(1, 3) if n == 1 else n for n in x.shape)]


MOVEMENT = [
    *[_reshape, _slice, lambda d, x: f"transpose({x}, axes={d.order(x)})"] * 3,
    *[_concatenate] * 2,
    lambda d, x: f"expand_dims({x}, axis={d.between(0, x.rank)})",
    lambda d, x: f"squeeze({x}, axis=[{x.shape.index(1)}])",
    lambda d, x: f"nn.batch_flatten({x})",
    lambda d, x: f"reverse({x}, axis={d.axis(x)})",
    lambda d, x: f"broadcast_to({x}, shape={_stretched(d, x)})",
    lambda d, x: f"broadcast_to_like({x}, {d.tensor(_stretched(d, x), d.any_dtype())})",
    lambda d, x: f"reshape_like({x}, {d.tensor(x.shape[::-1], d.any_dtype())})",
    lambda d, x: f"slice_like({x}, {d.peer(x)}, axes={d.axes(x)})",
    lambda d, x: f"tile({x}, reps={d.numbers(d.between(1, x.rank + 1), 1, 2)})",
    lambda d, x: f"repeat({x}, repeats={d.between(1, 2)}, axis={d.axis(x)})",
    lambda d, x: f"stack(({x}, {d.peer(x)}), axis={d.axis(x)})",
    lambda d, x: (
        f"split({x}, indices_or_sections={d.pick([2, [1]])}, axis={d.axis(x)}).{d.between(0, 1)}"
    ),
    lambda d, x: (
        f"nn.pad({x}, {d.tensor((), x.dtype)}, pad_width={_widths(d, x)}, "
        f'pad_mode="{d.one_of("constant constant edge reflect")}")'
    ),
    lambda d, x: f"trilu({x}, {d.between(-1, 1)})",
    lambda d, x: f"nn.dropout({x}).0",
]


def _take(d, x):
    size = x.shape[axis := d.axis(x)]
    indices = d.pick([d.indices([size], size), d.tensor(d.numbers(d.between(0, 2), 1, 3), "int32")])
    return f'take({x}, {indices}, axis={axis}, mode="{d.one_of("clip wrap")}")'


def _scatter(d, x):
    shape = _with(x.shape, axis := d.axis(x), d.between(0, 2))
    operands = f"{x}, {d.indices(shape, x.shape[axis])}, {d.tensor(shape, x.dtype)}"
    return f'scatter_elements({operands}, axis={axis}, reduction="{d.one_of("update add max")}")'


INDEXING = [
    *[_take] * 3,
    _scatter,
    lambda d, x: f"gather({x}, {d.indices(x.shape, x.shape[-1])}, axis=-1)",
    lambda d, x: f"gather_nd({x}, {d.indices([1, x.shape[0]], x.shape[0])})",
    lambda d, x: (
        f"scatter_nd({x}, {d.indices([1, n := d.between(0, 2)], x.shape[0])}, "
        f'{d.tensor([n, *x.shape[1:]], x.dtype)}, mode="add")'
    ),
    lambda d, x: f"sort({x}, axis={d.axis(x)}, is_ascend={d.chance()})",
    lambda d, x: f'argsort({x}, axis={d.axis(x)}, dtype="int32")',
    *[
        lambda d, x: (
            f"topk({x}, k={d.between(0, 3)}, axis={d.axis(x)}, is_ascend={d.chance()}, "
            f'dtype="{d.one_of("int32 int64")}").{d.between(0, 1)}'
        )
    ]
    * 2,
    lambda d, x: f'one_hot({x}, 1f, 0f, depth=3, axis={d.between(-1, 0)}, dtype="float32")',
]

_REDUCTIONS = "sum sum sum mean mean max max min prod any all argmax argmin"


def _spelled_softmax(d, x):
    over = f"axis=[{d.axis(x)}], keepdims=True"
    return f"{{ let %e = exp({x} - max({x}, {over})); %e / sum(%e, {over}) }}"


def _spelled_norm(d, x):
    over, vector = f"axis=[{d.pick([-1, d.axis(x)])}], keepdims=True", x.shape[-1:]
    norm = f"%c / sqrt(mean(%c * %c, {over}) + 0.5f) * {d.weight(x, *vector)} + {d.peer(x)}"
    return f"{{ let %c = {x} - mean({x}, {over}); {norm} }}"


def _norm(d, x):
    axis = d.axis(x)
    gamma, beta, variance = (d.weight(x, x.shape[axis]) for _ in range(3))
    options = f"axis={axis}, epsilon=0.5f, center={d.chance(0.8)}, scale={d.chance(0.8)}"
    if d.chance():
        return f"nn.batch_norm({x}, {gamma}, {beta}, {beta}, abs({variance}), {options}).0"
    name = d.one_of("layer_norm layer_norm instance_norm")
    return f"nn.{name}({x}, {gamma}, {beta}, {options})"


REDUCING = [
    *[
        lambda d, x: (
            f"{d.one_of(_REDUCTIONS)}({x}, axis={d.pick([None, *[d.axes(x)] * 4])}, "
            f"keepdims={d.chance()}, exclude={d.chance(0.1)})"
        )
    ]
    * 7,
    *[lambda d, x: f"{d.one_of('nn.softmax nn.log_softmax')}({x}, axis={d.axis(x)})", _norm] * 2,
    _spelled_softmax,
    _spelled_norm,
    lambda d, x: f"variance({x}, mean({x}, axis={(a := d.axes(x))}, keepdims=True), axis={a})",
    lambda d, x: f"cumsum({x}, axis={d.axis(x)}, exclusive={d.chance()})",
    lambda d, x: f"collapse_sum_like({x}, {d.peer(x)})",
]


def _window(d, spatial):
    strides, dilation = ([d.pick([1, 1, 1, 2]) for _ in range(spatial)] for _ in range(2))
    padding = d.pick([[0], [1], d.numbers(2 * spatial, 0, 2)])
    return f"strides={strides}, dilation={dilation}, padding={padding}"


def _layout(d, x):
    """One of the two usual layouts for x, its spatial letters, and its channel count."""
    letters = ["W", "HW", "DHW"][range(3, 6).index(x.rank)]
    layout = d.pick([f"NC{letters}", f"N{letters}C"])
    return layout, letters, x.shape[layout.index("C")]


def _convolution(d, x):
    layout, letters, channels = _layout(d, x)
    groups = d.pick([1, 1, 1, channels, math.gcd(channels, 2)])
    taps = d.pick([[1] * len(letters), [3] * len(letters), d.numbers(len(letters), 1, 3)])
    outputs = groups * d.pick([1, 2, 3, 16, 20] if groups <= 2 else [1, 1, 2])
    sizes = dict(zip(f"OI{letters}", [outputs, channels // groups, *taps]))
    kernel = d.pick([f"OI{letters}", f"{letters}IO"])
    window = d.pick(["padding=[1]", _window(d, len(letters))])
    return (
        f"nn.conv{len(letters)}d({x}, {d.weight(x, *map(sizes.get, kernel))}, {window}, "
        f'groups={groups}, data_layout="{layout}", kernel_layout="{kernel}")'
    )


def _pool(d, x):
    layout, letters, _ = _layout(d, x)
    kind, spatial = d.one_of("max avg"), len(letters)
    if d.chance(0.3):
        size = d.between(1, 2)
        return f'nn.adaptive_{kind}_pool{spatial}d({x}, output_size=[{size}], layout="{layout}")'
    counting = f", count_include_pad={d.chance()}" if kind == "avg" else ""
    return (
        f"nn.{kind}_pool{spatial}d({x}, pool_size={d.numbers(spatial, 1, 3)}, "
        f'{_window(d, spatial)}, layout="{layout}", ceil_mode={d.chance(0.3)}{counting})'
    )


def _product(d, x):
    *batch, rows, depth = x.shape
    swap_a, swap_b = d.chance(0.3), d.chance()
    shape = [rows if swap_a else depth, d.size()][:: -1 if swap_b else 1]
    weight = d.weight(x, *[d.pick([size, size, 1]) for size in batch], *shape)
    name = "nn.batch_matmul" if batch else "nn.matmul"
    return f"{name}({x}, {weight}, transpose_a={swap_a}, transpose_b={swap_b})"


def _spelled_attention(d, x):
    (batch, queries, size), keys = x.shape, d.size()
    key, value = (d.tensor([batch, keys, last], x.dtype) for last in (size, d.size()))
    mask = d.tensor([d.pick([1, n]) for n in (batch, queries, keys)], x.dtype)
    scores = f"nn.batch_matmul({x}, {key}, transpose_b=True) * 0.25f + {mask}"
    return f"nn.batch_matmul(nn.softmax({scores}), {value})"


def _attention(d, x):
    batch, _, heads, size = x.shape
    key, value = (d.tensor([batch, keys, heads, size], x.dtype) for keys in [d.size()] * 2)
    return f"nn.attention({x}, {key}, {value}, causal={d.chance()})"


NETWORKS = [
    *[_convolution] * 5,
    *[_pool, _product] * 3,
    *[lambda d, x: f"nn.dense({x}, {d.weight(x, d.size(), x.shape[-1])})"] * 2,
    _spelled_attention,
    _attention,
    lambda d, x: f"nn.conv2d_transpose({x}, {d.weight(x, x.shape[1], 2, 2, 2)}, strides=[2, 1])",
    lambda d, x: f"nn.upsampling({x}, scale_h={d.between(1, 2)}f, scale_w={d.between(1, 2)}f)",
    lambda d, x: f"image.resize2d({x}, size={d.pick([list(x.shape[2:]), d.numbers(2, 1, 5)])})",
]


def _dynamic_slice(d, x):
    bounds = zip(*[_bounds(d) for _ in x.shape])
    return f"dyn.strided_slice({x}, {', '.join(str(d.integers(part)) for part in bounds)})"


DYNAMIC = [
    _dynamic_slice,
    lambda d, x: f"dyn.reshape({x}, {d.integers(d.pick([[-1], x.shape[::-1], [1, -1]]))})",
    lambda d, x: f'dyn.reshape({x}, reverse(shape_of({x}, dtype="int64"), axis=0))',
    lambda d, x: f"dyn.broadcast_to({x}, {d.integers(_stretched(d, x))})",
    lambda d, x: f'dyn.broadcast_to({d.peer(x)}, shape_of({x}, dtype="int32"))',
    lambda d, x: f'dyn.full({d.tensor((), x.dtype)}, shape_of({x}, dtype="int32") + 1)',
    lambda d, x: f"dyn.tile({x}, {d.integers(d.numbers(x.rank, 1, 2))})",
    lambda d, x: f"dyn.nn.pad({x}, {d.integers(_widths(d, x))}, {d.tensor((), x.dtype)})",
    lambda d, x: f'dyn.topk({x}, {d.integers(d.between(1, 3))}, dtype="int32").{d.between(0, 1)}',
    lambda d, x: f"argwhere({x})",
    lambda d, x: f'shape_of({x}, dtype="int32")',
    lambda d, x: f'arange(0, ndarray_size({x}, dtype="int32"), 2, dtype="int32")',
]

FAMILIES = [*[ARITHMETIC] * 8, *[MOVEMENT] * 4, *[NETWORKS] * 4, *[REDUCING] * 2, INDEXING, DYNAMIC]

# Ways to compute EXPR through the rest of the language. OPERAND is one of its operands, and
# %yes, %no and %three are inputs.
DETOURS = [
    "if (%yes) { EXPR } else { zeros_like(EXPR) }",
    "if (%no) { ones_like(EXPR) } else if (True) { EXPR } else { zeros_like(EXPR) }",
    "(%yes, (EXPR, ()), OPERAND).1.0",
    "(fn (OPERAND) { EXPR })(OPERAND)",
    "{ let %make = fn (OPERAND) { fn () { EXPR } }; let %f = %make(OPERAND); (%f(), %f()).1 }",
    "{ let %r = ref(zeros_like(EXPR)); ref_write(%r, EXPR); ref_read(%r) }",
    "{ let %r = ref(EXPR); let %old = ref_read(%r); ref_write(%r, ones_like(%old)); %old }",
    """{
    let %r = ref(fn () { zeros_like(EXPR) });
    if (%yes) { ref_write(%r, fn () { EXPR }) } else { () };
    ref_read(%r)()
  }""",
    """{
    let %loop = fn (%i: int32, %last, %next) {
      if (%i == 0) { %last } else { %loop(%i - 1, %next, %last) }
    };
    %loop(%three, zeros_like(EXPR), EXPR)
  }""",
    """{
    let %nest = fn (%i: int32) { if (%i == 0) { EXPR } else { copy(%nest(%i - 1)) } };
    %nest(%three)
  }""",
    "match (Some(OPERAND)) { None => zeros_like(EXPR), Some(OPERAND) => EXPR }",
    "match? (%no, Cons(EXPR, Nil)) { (_, Cons(%head, Nil)) => %head }",
    # All the functions that `@map` gets have one device for their results, so a pin cannot be last.
    "@hd(@map(fn (OPERAND) { copy(EXPR) }, Cons(OPERAND, Cons(OPERAND, Nil))))",
    "@id(EXPR)",
]

PINS = [f'on_device(EXPR, virtual_device="{name}")' for name in ("cpu:0", "cpu:1", "cuda:99")]
