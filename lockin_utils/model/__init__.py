"""The only room that imports torch."""

import os

# Threads that spin while they wait take the cores from each other as soon as another process is busy.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
