"""Download the themes that the episodes and the benchmark of `recheck` run on, with npm.

python data/sites.py data/sites
"""

import sys
from pathlib import Path

from capture_pages import download

THEMES = {
    "admin-lte": "3.2.0",
    "startbootstrap-sb-admin-2": "4.1.4",
    "gentelella": "4.2.0",
    "sneat-bootstrap-html-admin-template-free": "1.0.0",
}

if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    for name, version in THEMES.items():
        if not (out / f"{name}-{version}").exists():
            download(name, version, out)
