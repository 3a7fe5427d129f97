"""The RAM and the flash of models that are built for a Cortex-M4, against their files.

    python benchmarks/firmware.py MODEL.tflite...

It needs arm-none-eabi-gcc. "Library" is libmodel.a and its workspace. "Firmware" is the example,
linked with newlib-nano, and with its inputs and results in RAM.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import relaylite

MAKE = ["make", "-s", "CC=arm-none-eabi-gcc", "CFLAGS=-mcpu=cortex-m4 -mthumb"]
LIBC = "LDFLAGS=--specs=nano.specs --specs=rdimon.specs"


def flash_and_ram(path: Path) -> tuple[int, int]:
    totals = subprocess.check_output(["arm-none-eabi-size", "-t", path], text=True).splitlines()[-1]
    text, data, bss = map(int, totals.split()[:3])
    return text + data, data + bss


def measure(model: Path) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        relaylite.build(relaylite.from_tflite(model), folder := Path(scratch), cpu="generic")
        subprocess.run([*MAKE, LIBC, "main"], cwd=folder, check=True)
        stated = dict(re.findall(r"MODEL_(\w+)_BYTES (\d+)", (folder / "model.h").read_text()))
        (flash, ram), whole = flash_and_ram(folder / "libmodel.a"), flash_and_ram(folder / "main")
    return (
        f"{model.stem:12} file {model.stat().st_size:7} | library: flash {flash:7},"
        f" RAM {ram + int(stated['WORKSPACE']):6}, stack {stated['STACK']}"
        f" | firmware: flash {whole[0]:7}, RAM {whole[1]:6}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    for path in parser.parse_args().models:
        print(measure(path), flush=True)
