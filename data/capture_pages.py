"""Capture `data/pages` anew: download three open-source themes with npm, and run `lockin capture` on them.

    python data/capture_pages.py DIR

Charts with random data, fonts and the browser's version make two captures differ, so the committed set is kept.
"""

import shutil
import subprocess
import sys
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FLAGS = "--offline --hide-pictures --written-names --colours 64 --moves-per-page 1 --targets 4".split()


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_args: object) -> None:
        pass


def download(name: str, version: str, folder: Path) -> Path:
    subprocess.run(["npm", "pack", "--silent", f"{name}@{version}"], cwd=folder, check=True)
    shutil.unpack_archive(folder / f"{name}-{version}.tgz", folder, filter="data")
    return (folder / "package").rename(folder / f"{name}-{version}")


def main(out: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        admin_lte = download("admin-lte", "3.2.0", Path(scratch))
        older_admin_lte = download("admin-lte", "2.4.18", Path(scratch))
        gentelella = download("gentelella", "4.2.0", Path(scratch)) / "dist"
        # Gentelella's scripts are modules with absolute paths, which a browser does not load from files.
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietFiles, directory=str(gentelella)))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        served = [f"http://{host}/production/{page.name}" for page in sorted(gentelella.glob("production/*.html"))]
        sources = [str(admin_lte), *served, "--before", str(older_admin_lte)]
        subprocess.run([sys.executable, "-m", "lockin_utils", "capture", *sources, "--out", out, *FLAGS], check=True)
    items = out / "items.csv"
    items.write_bytes(items.read_bytes().replace(host.encode(), b"gentelella-4.2.0"))
    header, *rows = items.read_bytes().splitlines(keepends=True)
    (out / "gentelella.csv").write_bytes(header + b"".join(row for row in rows if b"gentelella-4.2.0" in row))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
