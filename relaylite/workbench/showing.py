"""The values that `run --show` prints and `run --dump` saves."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relaylite.errors import Error
from relaylite.formats.tensors import streaming_npz
from relaylite.ir.nodes import Program, Var
from relaylite.values.display import show_tensor
from relaylite.workbench.listing import Listing, named_parts
from relaylite.workbench.tracing import keys_by_tensor, probed, turn_key


@contextmanager
def watched(
    program: Program, entry: str, words: Sequence[str], dump: str | None
) -> Iterator[tuple[Program, list[str]]]:
    """Gives the program to call once, and a list that has the values' texts after that."""
    listing, texts = Listing(program, entry), list[str]()
    shown = [part for word in dict.fromkeys(words) for part in _tensors_named(listing, word)]
    keys = {} if dump is None else keys_by_tensor(listing.tensors)
    ends: dict[Var, dict[int, NDArray[Any]]] = {var: {} for _, var in shown}
    with nullcontext(None) if dump is None else streaming_npz(dump) as save:

        def watch(var: Var, turn: int, array: NDArray[Any]) -> None:
            if save:
                for key in keys.get(var, ()):
                    save(turn_key(key, turn), array)
            if var in ends:  # of a loop, the first turn and the last are kept
                ends[var].pop(max(turn - 1, 1), None)
                ends[var][turn] = np.array(array)

        yield probed(listing, {*keys, *ends}, watch), texts
    for title, var in shown:
        if not ends[var]:
            texts.append(f"{title}: not computed, since its branch or function did not run")
        for turn, array in ends[var].items():
            texts.append(show_tensor(title + f", turn {turn + 1:,}" * (len(ends[var]) > 1), array))


def _tensors_named(listing: Listing, word: str) -> list[tuple[str, Var]]:
    item, _ = found = listing.find(word)
    if not (parts := list(named_parts(found.title_for(word), found.parts))):
        raise Error(f"{word} holds no tensor to show: it is {item.var.type}", item.span)
    layer = f" (layer {item.own_layer})" if item.own_layer else ""
    return [(name + layer, var) for name, var in parts]
