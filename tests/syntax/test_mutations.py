"""Whatever the text, reading it gives a program or an Error."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from relaylite.errors import Error, collect_notices
from relaylite.syntax.printer import print_program
from relaylite.syntax.reader import parse_bytes, parse_text
from tests.syntax.test_dumps import BODY, STEPS, VERSION
from tests.syntax.test_metadata import constant

EVERYTHING = """
type Pair[A] { Both(A, ref(fn [B](B) -> (B,))), Neither }
def @main[T](%x.1 {virtual_device=VirtualDevice(device_type=1, target=Target(id=1f, kind='llvm',
    keys={'cpu'}, attrs={'a': [1]}))}: Tensor[(?, n, meta[tir.Var][0], 2i64), int8], k={a=?}) -> _ {
  %0 = nn.pad(%x.1, pad_value=-1.5f, pad_width=[[1, 1]]) /* ty=int8 span=a:1:2 */;
  let %"a b" = npu.op(%0.0, meta[relay.Constant][2] /* ty=int8 */, m="x") /* ty=(int8,) */;
  ref_write(ref(1), -nanf);
  match? (@id(%"a b")) { Both(%a: T, _) => if (True) { %a } else { Some }, (Nil,) => %0 < 1 }
}
"""
OLD = "v0.0.1\nfree_var %x: int8\n%0 = split(%x, indices_or_sections=int64(2)) # ty=int8\n(%0,)\n"
SEEDS = [
    EVERYTHING,
    OLD,
    constant(),
    *(STEPS[s](VERSION + BODY) for s in ("fence", "quote", "log")),
]
PIECES = [re.findall(r"\w+|\s+|.", seed) for seed in SEEDS]
VOCABULARY = sorted(
    {piece for pieces in PIECES for piece in pieces} | {"9" * 5000, "\0", "\\", "²"}
)


def mutated(rng):
    pieces = list(rng.choice(PIECES))
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(pieces))
        inserted = [rng.choice(VOCABULARY) for _ in range(rng.choice([0, 1, 1, 2]))]
        pieces[at : at + rng.choice([0, 1, 1, 3])] = inserted
    return "".join(pieces)


def read_or_refuse(data):
    with collect_notices():
        try:
            text = print_program(parse_bytes(data, "mutant"))
        except Error as error:
            return str(error)
        assert print_program(parse_text(text)) == text
        return text


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=False).map(mutated).map(str.encode) | st.binary())
def test_mutated_text_is_read_or_refused(data):
    assert read_or_refuse(data)
