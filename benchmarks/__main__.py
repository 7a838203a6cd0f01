"""`python -m benchmarks FILE [PART...]`. The parts that are not named keep their results in the file."""

import json
import multiprocessing
import platform
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import torch

from . import footprint, large_model, scaling, speed, studies

PARTS = {
    module.__name__.rpartition(".")[2]: module.measure for module in (speed, studies, footprint, large_model, scaling)
}


def hardware():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return {
        "cpu": named[1] if named else platform.processor(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "libraries": {name: version(name) for name in ("torch", "transformers", "nnsight", "numpy")},
    }


if __name__ == "__main__":
    path = Path(sys.argv[1])
    for part in sys.argv[2:] or PARTS:
        # A process for each part, so that each has its own peak of memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            new = pool.submit(PARTS[part]).result()
        results = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps(results | new | {"hardware": hardware()}, indent=2) + "\n")
    print(f"The results are in {path}.")
