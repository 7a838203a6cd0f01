"""Capture a committed set anew: download its open-source themes with npm, and run `lockin capture` on them.

    python data/capture_pages.py pages|marks|marks-development DIR

Charts with random data, fonts and the browser's version make two captures differ, so the committed sets are kept.
"""

import shutil
import subprocess
import sys
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FLAGS = "--offline --hide-pictures --written-names --colours 64 --moves-per-page 1".split()
FOR_MARKS = "--task mark --most-marks 9 --targets 4 --moves scroll reorder".split()
SNEAT = "sneat-bootstrap-html-admin-template-free"


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_args: object) -> None:
        pass


def download(name: str, version: str, folder: Path) -> Path:
    subprocess.run(["npm", "pack", "--silent", f"{name}@{version}"], cwd=folder, check=True)
    shutil.unpack_archive(folder / f"{name}-{version}.tgz", folder, filter="data")
    return (folder / "package").rename(folder / f"{name}-{version}")


def serve_gentelella(scratch: Path) -> tuple[str, list[str]]:
    """Its host and its pages. Its scripts are modules with absolute paths, which a browser does not load from files."""
    site = download("gentelella", "4.2.0", scratch) / "dist"
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietFiles, directory=str(site)))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    host = f"127.0.0.1:{server.server_port}"
    return host, [f"http://{host}/production/{page.name}" for page in sorted(site.glob("production/*.html"))]


def main(name: str, out: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        theme = partial(download, folder=Path(scratch))
        host, gentelella = serve_gentelella(Path(scratch))
        arguments = {
            "pages": lambda: [theme("admin-lte", "3.2.0"), *gentelella, "--before", theme("admin-lte", "2.4.18")],
            "marks": lambda: [*gentelella, theme(SNEAT, "1.0.0"), *FOR_MARKS],
            "marks-development": lambda: [
                *(theme("admin-lte", "3.2.0") / "pages/examples", theme("startbootstrap-sb-admin-2", "4.1.4")),
                *FOR_MARKS,
            ],
        }[name]()
        subprocess.run([sys.executable, "-m", "lockin_utils", "capture", *arguments, "--out", out, *FLAGS], check=True)
    items = out / "items.csv"
    items.write_bytes(items.read_bytes().replace(host.encode(), b"gentelella-4.2.0"))
    if name == "pages":
        header, *rows = items.read_bytes().splitlines(keepends=True)
        (out / "gentelella.csv").write_bytes(header + b"".join(row for row in rows if b"gentelella-4.2.0" in row))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
