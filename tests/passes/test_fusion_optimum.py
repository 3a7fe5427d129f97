"""On trees `fuse-ops` gives the fewest groups. Here every partition is tried."""

import itertools
import random
from typing import NamedTuple

import pytest

from relaylite.checker.check import check_program
from relaylite.passes.base import Context
from relaylite.passes.fuse_ops import fuse_ops
from relaylite.syntax.reader import parse_text
from tests.passes.harness import groups, kernels

# Every value is a 2 x 2 matrix; the reduction is over no axis.
FORMS = [
    ("plain", 1, "exp({})"),
    ("plain", 1, "multiply({}, 2f)"),
    ("plain", 2, "add({}, {})"),
    ("plain", 2, "subtract({}, {})"),
    ("plain", 3, "where({}, {}, {})"),
    ("plain", 0, 'zeros(shape=[2, 2], dtype="float32")'),
    ("view", 1, "transpose({})"),
    ("gather", 3, 'einsum(({}, {}, {}), equation="ij,ij,ij->ij")'),
    ("gather", 4, 'einsum(({}, {}, {}, {}), equation="ij,ij,ij,ij->ij")'),
    ("out", 1, "nn.softmax({})"),
    ("reduce", 1, "sum({}, axis=[0, 1], exclude=True)"),
]


class Operator(NamedTuple):
    kind: str
    text: str
    children: list[int]
    inputs: list[str]


def random_tree(rng, size):
    """Operators in order, the root last. They may share the program's parameters."""
    tree, loose, names = [], [], [f"%x{i}" for i in range(rng.choice([2, 4, 40]))]
    while len(tree) < size or len(loose) > 1:
        kind, arity, form = rng.choice(FORMS)
        taken = min(len(loose), arity if len(tree) >= size else rng.randint(0, arity))
        if len(tree) >= size and taken < 2:
            continue
        children = [loose.pop(rng.randrange(len(loose))) for _ in range(taken)]
        inputs = rng.choices(names, k=arity - taken)
        text = form.format(*[f"%{child}" for child in children], *inputs)
        loose.append(len(tree))
        tree.append(Operator(kind, text, children, inputs))
    params = ", ".join(f"{name}: Tensor[(2, 2), float32]" for name in names)
    body = "".join(f"%{i} = {operator.text};" for i, operator in enumerate(tree))
    return tree, check_program(parse_text(f"def @main({params}) {{ {body} %{len(tree) - 1} }}"))


def partitions(tree):
    """For each way to fuse that the patterns allow: (operators, arguments) of each group."""
    edges = [
        child
        for parent in tree
        for child in parent.children
        if parent.kind != "out" and tree[child].kind != "reduce"
    ]
    for choice in itertools.product([False, True], repeat=len(edges)):
        fused, found = set(itertools.compress(edges, choice)), []
        for operator in tree:
            kinds, args = [operator.kind], set(operator.inputs)
            for child in operator.children:
                kinds += found[child][0] if child in fused else []
                args |= found[child][1] if child in fused else {child}
            found.append((kinds, args))
        closed = [group for i, group in enumerate(found) if i not in fused]
        if all(is_allowed(kinds) for kinds, _ in closed):
            yield [(len(kinds), len(args)) for kinds, args in closed]


def is_allowed(kinds):
    special = [kind for kind in kinds if kind != "plain"]
    return special == ["out"] or not ("out" in special or {"gather", "reduce"} <= set(special))


def check_against_brute_force(seed):
    tree, program = random_tree(random.Random(seed), 8)
    ways = list(partitions(tree))
    for max_ops, max_args in itertools.product([2, 3, 4, 6, 256], [None, 1, 2, 3, 5]):
        most = max_args or 99
        fewest = min(
            len(way)
            for way in ways
            if all(size == 1 or (size <= max_ops and args <= most) for size, args in way)
        )
        result = fuse_ops(program, Context(), max_ops=max_ops, max_args=max_args)
        assert len(groups(result)) == fewest, (max_ops, max_args)
        for kernel, group in zip(kernels(result), groups(result)):
            size = len(group.split())
            assert size == 1 or (size <= max_ops and len(kernel.params) <= most)


@pytest.mark.parametrize("seed", range(30))
def test_trees_get_the_fewest_groups(seed):
    check_against_brute_force(seed)


@pytest.mark.slow
def test_many_more_trees():
    for seed in range(30, 400):
        check_against_brute_force(seed)
