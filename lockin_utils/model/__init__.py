"""The only room that imports torch."""

import os

# Threads that spin for long take the cores from each other as soon as another process is busy. With no spinning at all,
# waking them slows a pass of few tokens by a fifth.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")

# oneDNN keeps a kernel for each shape, a thousand by default. Batches of histories all differ, so that took gigabytes.
for capacity in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(capacity, "128")
