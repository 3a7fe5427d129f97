"""Building a program with its own Makefile, and calling it from C: here, or under an emulator."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import relaylite

STRICT = "-Wall -Wextra -Werror"
SANITIZE = "-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all"


class Board(NamedTuple):
    """How to compile for a machine, and how to start a program on it."""

    cc: str = "gcc"
    cflags: str = STRICT
    ldflags: str = ""
    runner: tuple = ()

    def require(self):
        for program in ("make", self.cc, *self.runner[:1]):
            if not shutil.which(program):
                pytest.skip(f"{program} is not installed")


HOST = Board()
SANITIZED = Board("gcc", f"{STRICT} {SANITIZE}")
ARM64 = Board("aarch64-linux-gnu-gcc", STRICT, "-static", ("qemu-aarch64", "-cpu", "cortex-a53"))
CORTEX_M4 = Board(
    "arm-none-eabi-gcc",
    f"{STRICT} -mcpu=cortex-m4 -mthumb",
    "--specs=rdimon.specs -Wl,--section-start=.vectors=0",
    ("qemu-system-arm", "-M", "mps2-an386", "-nographic", "-semihosting", "-kernel"),
)

# Each tensor has an allocation of exactly its size, so that AddressSanitizer sees any step past it.
# The workspace starts as junk. On a Cortex-M4, so does the stack, to show how deep a call went.
DRIVER = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"

#ifdef __thumb__
extern void _start(void);
__attribute__((section(".vectors"), used)) void *const vectors[] = {(void *)0x204000, _start};
#endif
static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES];
enum { PAINTED = 8192 };

static __attribute__((noinline)) int call(int64_t *sizes, void **tensors, int64_t *depth) {
    (void)sizes, (void)tensors, (void)depth;
#ifdef __thumb__
    volatile char *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (int i = 1; i <= PAINTED; i++) top[-i] = 0x5a;
#endif
    int fault = model_run(ARGUMENTS);
#ifdef __thumb__
    for (*depth = PAINTED; top[-*depth] == 0x5a;) --*depth;
#endif
    return fault;
}

int main(void) {
    FILE *in = fopen("calls.bin", "rb"), *out = fopen("answers.bin", "wb");
    int64_t words[1 + SIZES + TENSORS], *bytes = words + 1 + SIZES;
    void *tensors[TENSORS + 1];
    while (fread(words, sizeof words, 1, in)) {
        for (int i = 0; i < TENSORS; i++) {
            tensors[i] = malloc(bytes[i]);
            if (i < INPUTS && bytes[i] && !fread(tensors[i], bytes[i], 1, in)) return 9;
        }
        memset(workspace, 0xa5, sizeof workspace);
        int64_t answer[2] = {0};
        answer[0] = call(words + 1, tensors, answer + 1);
        fwrite(answer, sizeof answer, 1, out);
        for (int i = 0; i < TENSORS; i++) {
            if (i >= INPUTS && bytes[i]) fwrite(tensors[i], bytes[i], 1, out);
            free(tensors[i]);
        }
    }
    return fclose(in) || fclose(out);
}
"""


def run(*command, cwd=None):
    done = subprocess.run(
        command, cwd=cwd, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=900
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[:4000]
    assert not done.stderr, done.stderr[:4000]
    return done.stdout


def make(folder, board=HOST, *targets):
    board.require()
    settings = f"CC={board.cc}", f"CFLAGS={board.cflags}", f"LDFLAGS={board.ldflags}"
    run("make", "-sj2", *settings, *targets, cwd=folder)


def macro(folder, name):
    return re.search(rf"#define MODEL_{name} (.*)", Path(folder, "model.h").read_text())[1]


class Answer(NamedTuple):
    fault: int
    stack: int
    results: list


class Built:
    """With `objects`, kernels that an earlier model compiled for the same board are used again."""

    def __init__(self, module, folder, board=HOST, objects=None, **options):
        board.require()
        self.folder, self.board, self._is_linked = Path(folder), board, False
        relaylite.build(module, folder, **options)
        settings = (self.folder / "kernels/settings.h").read_text().partition("RL_EXPORT")[0]
        kept = objects and Path(objects, str(hash((settings, board))))
        names = [f"model-{source.stem}.o" for source in self.folder.glob("kernels/*.c")]
        for name in names if kept else ():
            if (kept / name).exists():
                shutil.copy(kept / name, self.folder)
        make(folder, board)
        for name in names if kept else ():
            kept.mkdir(exist_ok=True)
            os.replace(self.folder / name, kept / name)

    def _link(self, sizes, inputs, tensors):
        words = ["workspace", *(f"sizes[{i}]" for i in range(sizes))]
        words += [f"tensors[{i}]" for i in range(tensors)]
        counts = {"SIZES": sizes, "INPUTS": inputs, "TENSORS": tensors}
        defines = [f"-D{k}={v}" for k, v in (counts | {"ARGUMENTS": ",".join(words)}).items()]
        (self.folder / "driver.c").write_text(DRIVER)
        flags = [*self.board.cflags.split(), *self.board.ldflags.split(), *defines]
        run(self.board.cc, *flags, "driver.c", "libmodel.a", "-lm", "-o", "driver", cwd=self.folder)
        self._is_linked = True

    def call(self, inputs, like, sizes=()):
        """`like` are arrays of the shapes and dtypes that the results have."""
        if not self._is_linked:
            self._link(len(sizes), len(inputs), len(inputs) + len(like))
        words = np.array([0, *sizes, *[array.nbytes for array in (*inputs, *like)]], "int64")
        (self.folder / "calls.bin").write_bytes(b"".join(a.tobytes() for a in (words, *inputs)))
        run(*self.board.runner, "./driver", cwd=self.folder)
        with open(self.folder / "answers.bin", "rb") as file:
            fault, stack = np.frombuffer(file.read(16), "int64").tolist()
            results = [np.frombuffer(file.read(a.nbytes), a.dtype).reshape(a.shape) for a in like]
        return Answer(fault, stack, results)


def flat(value):
    if isinstance(value, tuple):
        return [leaf for field in value for leaf in flat(field)]
    return [np.asarray(value)]
