import itertools
import random
from pathlib import Path

import numpy as np
import pytest

import relaylite
from relaylite.checker.check import check_program
from relaylite.checker.devices import placement
from relaylite.ir.devices import Device
from relaylite.ir.nodes import Apply
from relaylite.ir.traversal import all_bindings
from relaylite.passes.base import Context
from relaylite.passes.placement.cut import Net, cheapest_labels
from relaylite.passes.plan_devices import plan_devices
from relaylite.syntax.printer import print_program
from tests.checker.programs import check, spelled
from tests.support import assert_same, normal

pytestmark = pytest.mark.filterwarnings("ignore:.*simulated on the host")

# No machine has this many GPUs, so the device is simulated wherever the tests run.
CPU, GPU, OTHER = "cpu:0", "cuda:90", "cuda:91"


def on(device, expression):
    return f'on_device({expression}, virtual_device="{device}")'


def at(device):
    return f'{{virtual_device="{device}"}}'


def plan(text, default=CPU, context=None):
    """The planned program, which has to read back to the same plan under any default."""
    planned = plan_devices(check(text), context or Context(), default=Device.parse(default))
    printed = print_program(check_program(planned))
    for other in (CPU, GPU, "cuda:7"):
        again = plan_devices(check(printed), Context(), default=Device.parse(other))
        assert print_program(check_program(again)) == printed
    return planned


def devices_of(program, name):
    """Where the calls of one operator run, in order."""
    places = placement(program, Device.parse(CPU))
    calls = [b for b in all_bindings(program) if isinstance(b.expr, Apply)]
    return [str(places[call.var]) for call in calls if call.expr.op.name == name]


def execute(text, *inputs, default=CPU):
    """The copies and bytes of a run of the plan. Its result has to be that of no plan at all."""
    executable = relaylite.compile(relaylite.parse(print_program(plan(text, default))), opt_level=0)
    on_host = relaylite.parse(spelled(text).replace(GPU, CPU).replace(OTHER, CPU))
    assert_same(executable(*inputs), relaylite.compile(on_host, opt_level=0)(*inputs))
    return executable.stats.copies, executable.stats.copied_bytes


X = normal(4)


def test_value_wanted_on_two_devices_is_copied():
    body = f"{on(CPU, '%a + %b')} * {on(GPU, '%b + %c')}"
    assert execute(f"def @main(%a: F[4], %b: F[4], %c: F[4]) {{ {body} }}", X, X, X) == (2, 32)


def test_value_is_copied_once_for_each_destination():
    users = [on(device, f"{op}(%x)") for device in (GPU, OTHER) for op in ("exp", "sin", "cos")]
    program = plan(f"def @main(%x {at(CPU)}: F[4]) {{ let %t = ({', '.join(users)}); () }}")
    (x,) = program.functions["main"].params
    assert sum(x in binding.expr.operands for binding in all_bindings(program)) == 2


def test_pinned_topk_does_not_pull_the_network_off_the_gpu():
    text = f"""def @main(%x: F[2, 8], %w: F[8, 8], %v: F[8, 2]) {{
      %0 = nn.relu(nn.dense(%x, %w));
      %1 = {on(CPU, 'topk(%0, k=2, ret_type="values")')};
      nn.dense(exp(%1), %v)
    }}"""
    assert devices_of(plan(text, GPU), "nn.dense") == [GPU, GPU]
    assert execute(text, normal(2, 8), normal(8, 8), normal(8, 2), default=GPU) == (2, 64 + 16)


def test_cheap_operators_follow_their_neighbours():
    text = f"def @main(%x: F[4]) {{ sin({on(GPU, 'exp(-%x)')}) }}"
    main = plan(text).functions["main"]
    assert {str(main.params[0].device), str(main.result_device)} == {GPU}
    assert execute(text, X) == (0, 0)


def test_cut_falls_on_the_smallest_tensor():
    text = f"""def @main(%x: F[8, 8]) {{
      %0 = sum(sin({on(GPU, "exp(%x)")}), axis=[0]);
      {on(CPU, "cos(tile(%0, reps=[4]))")}
    }}"""
    assert execute(text, normal(8, 8)) == (1, 32)


@pytest.mark.parametrize("default", [CPU, GPU])
def test_ties_go_to_the_default_device(default):
    body = on(CPU, f"cos(sin({on(GPU, 'exp(%x)')}))")
    assert devices_of(plan(f"def @main(%x: F[4]) {{ {body} }}", default), "sin") == [default]


def test_without_pins_all_but_shapes_is_on_the_default_device():
    text = """def @main(%x: F[?, 4], %k: int32) {
      %0 = shape_of(exp(%x));
      %1 = dyn.reshape(%x, reverse(%0, axis=0));
      %2 = %1 / cast(prod(%0), dtype="float32");
      dyn.topk(zeros_like(%2) + %2, %k - 1, ret_type="values")
    }"""
    program = plan(text, GPU)
    for name in ("exp", "dyn.reshape", "divide", "zeros_like", "dyn.topk"):
        assert devices_of(program, name) == [GPU]
    for name in ("shape_of", "reverse", "prod", "subtract"):
        assert devices_of(program, name) == [CPU]
    assert execute(text, normal(3, 4), 3, default=GPU) == (1, 4)


LOOP = "let %go = fn (%i: int32, %s: F[4]) {{ if (%i < 5) {{ %go(%i + 1, {}) }} else {{ %s }} }};"


@pytest.mark.parametrize(
    ("body", "copies"),
    [
        (f"let %a = {on(GPU, '-%x')}; let %b = {on(CPU, '-%a')}; %b", 2),
        (f"let %t = ({on(GPU, '-%x')}, %x); %t.0", 1),
        (f"let %k = 2f; {on(GPU, '%x * %k')} + {on(CPU, '%x * %k')}", 2),
        (f"if (%c) {{ %x }} else {{ {on(CPU, '-' + on(GPU, '-%x'))} }}", 0),
        (f"if (%c) {{ {on(GPU, '-%x')} }} else {{ {on(GPU, 'exp(%x)')} }}", 1),
        (f"if ({on(GPU, 'sum(%x) > 0f')}) {{ %x }} else {{ -%x }}", 1),
        (LOOP.format(on(GPU, "%s + %x")) + "%go(0, %x)", 1),
        (LOOP.format(on(CPU, "-" + on(GPU, "-%s"))) + "%go(0, %x)", 10),
        (f"let %mk = fn (%a) {{ fn (%b) {{ {on(GPU, '%a + %b')} }} }}; %mk(%x)(%x)", 1),
        (f"let %t = (fn (%a) {{ {on(GPU, '-%a')} }}, 1); %t.0(%x)", 1),
        (f"@hd(@map(fn (%a) {{ {on(GPU, '-%a')} }}, Cons(%x, Cons(%x, Nil))))", 1),
        (f"match (Some(%x)) {{ Some(%a) => {on(GPU, '-%a')}, None => {on(GPU, '-%x')} }}", 1),
        (f"let %r = ref(%x); ref_write(%r, {on(GPU, '-ref_read(%r)')}); ref_read(%r)", 1),
        (f"let %k = fn (%p: F[4], Primitive=1) {{ sum(%p) }}; {on(GPU, '%k(%x)')}", 1),
        (on(GPU, "shape_of(%x)"), 1),
        (f'-on_device(%x, virtual_device="{GPU}", constrain_result=True, constrain_body=False)', 1),
    ],
)
def test_planning_through_the_language(body, copies):
    text = f"def @main(%x {at(CPU)}: F[4], %c: bool) {{ {body} }}"
    assert execute(text, X, True)[0] == copies
    execute(text, X, False, default=GPU)


def test_loop_keeps_its_tail_call():
    text = f"""def @main(%x: F[4], %n: int32) {{
      let %go = fn (%i: int32, virtual_device="{CPU}") {{
        if (%i == 0) {{ {on(GPU, "-%x")} }} else if (%i < 0) {{ {on(GPU, "exp(%x)")} }}
        else {{ %go(%i - 1) }}
      }};
      %go(%n)
    }}"""
    assert execute(text, X, 20) == (1, 16)


def test_finished_plan_is_kept_with_its_heavy_operators_and_scopes():
    scoped = "VirtualDevice(device_type=2, virtual_device_id=90, memory_scope='global')"
    text = f"""def @main(%x {at(CPU)}: F[4, 4], %w {{virtual_device={scoped}}}: F[4, 4],
                         virtual_device={scoped}) {{
      %0 = device_copy(%x, src_virtual_device="{CPU}", dst_virtual_device={scoped});
      nn.dense(nn.relu(%0), %w)
    }}"""
    assert print_program(plan(text)) == print_program(check(text))


def test_each_copy_is_explained_at_its_user():
    context = Context(explaining=True)
    plan(f"def @main(%x {at(CPU)}: F[4, 4], %w: F[4, 4]) {{\n nn.dense(%x, %w) }}", GPU, context)
    (note,) = context.reasons
    assert note.line == 2
    for part in ("%x (64 bytes)", "annotation of %x at line 1", "nn.dense stays on the default"):
        assert part in note.message


def test_sample_copies_what_it_says():
    text = (Path(__file__).parents[2] / "samples" / "devices.rly").read_text()
    assert len(devices_of(plan(text, "cuda:0"), "device_copy")) == 2


def cost(labels, nets):
    return sum(net.weight * (len({labels[node] for node in net.nodes}) - 1) for net in nets)


def random_nets(rng, count, scale):
    def weight():
        return rng.randint(1, 3) * rng.choice([1, scale]) + rng.randint(0, 1)

    return [Net(weight(), tuple(rng.sample(range(count), rng.randint(2, 4)))) for _ in range(9)]


@pytest.mark.parametrize("scale", [1, 2**31, 2**38])
def test_cut_is_the_cheapest_and_ties_go_to_the_default(scale):
    for seed in range(40):
        nets = random_nets(random.Random(seed), 9, scale)
        every = [[0, 1, 1, *rest] for rest in itertools.product((0, 1), repeat=6)]
        best = min(every, key=lambda labels, nets=nets: (cost(labels, nets), sum(labels)))
        assert cheapest_labels(9, {0: 0, 1: 1, 2: 1}, nets) == best


def test_three_devices_keep_their_pins_and_beat_the_default():
    for seed in range(20):
        nets = random_nets(random.Random(seed), 9, 50)
        labels = cheapest_labels(9, {0: 0, 1: 1, 2: 2}, nets)
        assert labels[:3] == [0, 1, 2]
        assert cost(labels, nets) <= cost([0, 1, 2] + [0] * 6, nets)


@pytest.mark.parametrize("seed", range(25))
def test_straight_line_code_moves_the_fewest_bytes(seed):
    rng = random.Random(seed)
    sizes, operands, lines = [3], [()], []
    pins = {node: rng.choice([CPU, GPU]) for node in rng.sample(range(1, 8), 4)}
    for node in range(1, 8):
        a, b = rng.randrange(node), node - 1
        sizes.append(rng.randint(1, 9))
        operands.append((a, b))
        kernel = f"broadcast_to(sum(%p) + sum(%q), shape=[{sizes[-1]}])"
        call = f"fn (%p, %q, Primitive=1) {{ {kernel} }}(%v{a}, %v{b})"
        lines.append(f"let %v{node} = {on(pins[node], call) if node in pins else call};")

    def moved(places):
        crossing = {(v, places[n]) for n in range(8) for v in operands[n] if places[v] != places[n]}
        return sum(4 * sizes[value] for value, _ in crossing)

    choices = [[pins[node]] if node in pins else [CPU, GPU] for node in range(8)]
    text = f"def @main(%v0: F[3]) {{ {' '.join(lines)} %v7 }}"
    assert execute(text, np.ones(3, "float32"))[1] == min(map(moved, itertools.product(*choices)))
