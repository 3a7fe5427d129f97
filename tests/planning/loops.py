"""Programs with loops and branches, for the tests of each target."""

import random

import numpy as np

GCD = """
def @gcd(%a: int32, %b: int32) -> int32 { if (%b == 0) { %a } else { @gcd(%b, mod(%a, %b)) } }
def @main(%a: int32, %b: int32) { @gcd(%a, %b) }"""
RECURRENT = """def @main(%xs: Tensor[(steps, batch, 5), float32], %h: Tensor[(batch, 7), float32],
          %w: Tensor[(7, 5), float32], %r: Tensor[(7, 7), float32]) {
  let %loop = fn (%i: int32, %s: Tensor[(batch, 7), float32],
                  %all: Tensor[(?, batch, 7), float32]) {
    if (%i < take(shape_of(%xs), 0)) {
      let %new = tanh(nn.dense(take(%xs, %i, axis=0), %w) + nn.dense(%s, %r));
      %loop(%i + 1, %new, concatenate((%all, expand_dims(%new, axis=0))))
    } else { %all }
  };
  %loop(0, %h, strided_slice(expand_dims(%h, axis=0), begin=[0], end=[0], strides=[1]))
}"""
COLLATZ = """def @main(%n: int64) {
  let %loop = fn (%n: int64, %seen: Tensor[(?), int64]) {
    if (%n == 1i64) { %seen } else {
      let %next = if (mod(%n, 2i64) == 0i64) { %n / 2i64 } else { %n * 3i64 + 1i64 };
      %loop(%next, concatenate((expand_dims(%next, axis=0), %seen)))
    }
  };
  %loop(%n, expand_dims(%n, axis=0))
}"""


class Writer:
    """Writes programs of (n, n) integer tensors, in which values change places and share memory."""

    TYPE, GROWING = "Tensor[(n, n), int32]", "Tensor[(?, ?), int32]"
    STEPS = (
        *("{0}", "{0}", "{0} + {1}", "{0} * 3 - {1}", "transpose({0})", "reverse({0}, axis=0)"),
        *("{0} + {i}", "take({0}, %order, axis=0)", "cumsum({0}, axis=1)", "nn.dense({0}, {1})"),
        "{0} - take({1}, {i}, axis=0)",
        "scatter_nd({0}, expand_dims({i} * 0, axis=0), sum({1}, axis=[0]))",
        "annotation.stop_fusion(maximum({0}, {1}))",
    )

    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def block(self, scope, i, depth):
        """Some bindings, and the tensors that can be used after them."""
        lines, scope = [], list(scope)
        for _ in range(self.random.randint(1, 3)):
            write = self.random.choice([self.step] * 3 + [self.branch, self.loop] * bool(depth))
            lines.append(f"let {(name := self.name())}: {self.TYPE} = {write(scope, i, depth)};")
            scope.append(name)
        return "\n".join(lines), scope

    def pick(self, scope):
        return self.random.choice(scope[-4:] if self.random.random() < 0.7 else scope)

    def value(self, scope, i, depth):
        lines, scope = self.block(scope, i, depth)
        return f"{{\n{lines}\n{self.pick(scope)} }}"

    def step(self, scope, i, depth):
        return self.random.choice(self.STEPS).format(self.pick(scope), self.pick(scope), i=i)

    def test(self, scope, i):
        tests = [f"mod(sum({self.pick(scope)}), 3) == 0", f"{i} == 1", "%size > 2"]
        return self.random.choice(tests)

    def branch(self, scope, i, depth):
        sides = [self.value(scope, i, depth - 1) for _ in range(2)]
        return f"if ({self.test(scope, i)}) {sides[0]} else {sides[1]}"

    def loop(self, scope, outer, depth):
        loop, i, kept, *carried = (self.name() for _ in range(self.random.randint(4, 6)))
        lines, inner = self.block([*scope, *carried], i, depth - 1)
        parts = self.random.sample([kept, self.pick(inner)], 2)
        grown = self.random.choice([kept, f"concatenate(({parts[0]}, {parts[1]}))"])
        again = f"{loop}({i} + 1, {grown}, {', '.join(self.pick(inner) for _ in carried)})"
        if self.random.random() < 0.3:
            again = f"if ({self.test(inner, i)}) {{ {self.pick(inner)} }} else {{ {again} }}"
        bound = self.random.choice(["3", "%turns", "%size", outer])
        last = f"{self.pick(carried)} + sum(cumsum({kept}, axis=0))"
        params = "".join(f", {name}: {self.TYPE}" for name in carried)
        return f"""(let {loop} = fn ({i}: int32, {kept}: {self.GROWING}{params}) -> {self.TYPE} {{
          if ({i} < {bound}) {{\n{lines}\n{again} }} else {{ {last} }}
        }};
        {loop}(0, {", ".join(self.pick(scope) for _ in [kept, *carried])}))"""

    def program(self):
        lines, scope = self.block(["%x", "%y"], "%turns", 0)
        last = [write(scope, "%turns", 2) for write in (self.loop, self.branch)]
        return f"""def @main(%x: {self.TYPE}, %y: {self.TYPE}, %order: Tensor[(n), int32],
          %turns: int32) {{
          let %size = take(shape_of(%x), 0);\n{lines}\n({last[0]}, {last[1]}) }}"""


def calls_of_written(seed):
    """Arguments for a `Writer`'s program."""
    rng = np.random.default_rng(seed)
    for n, turns in [(3, 2), (3, 0), (4, 3), (1, 1), (2, 4), (5, 1)]:
        order = rng.permutation(n) if rng.random() < 0.5 else np.arange(n)
        yield *rng.integers(-9, 9, (2, n, n), "int32"), order.astype("int32"), turns
