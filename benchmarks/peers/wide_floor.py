"""The least that any wide job must do: inflate the input, here with ISA-L on all cores."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from isal import igzip

from benchmarks.measure import CORES


def run(config: Path) -> None:
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(_inflate, config.parent.glob("inputs/*")))


def _inflate(path: Path) -> None:
    buffer = bytearray(1 << 20)
    with igzip.open(path) as file:
        while file.readinto(buffer):
            pass


if __name__ == "__main__":
    run(Path(sys.argv[1]))
