import json
import multiprocessing
import platform
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import torch

from . import scaling, speed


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
    # A process for each part, so that each has its own peak of memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        results = pool.submit(speed.measure).result()
        results |= {"analysis_on_synthetic_states": pool.submit(scaling.measure).result(), "hardware": hardware()}
    Path(sys.argv[1]).write_text(json.dumps(results, indent=2) + "\n")
    print(f"Speed-up over the hook loop: {results['speedup']}. The rest is in {sys.argv[1]}.")
