"""`lockin init`: a folder made of the notebooks, params, pages, adapter and Makefile that ship with the package."""

from pathlib import Path

from lockin_kit.files import holds, write_atomic
from lockin_kit.ownership import set_aside
from lockin_utils.project.files import SHIPPED


def lay_out(folder: Path, update: bool = False) -> str:
    """Copy the shipped files into `folder`, and return what to print.

    Those that are there stay, but with `update` the notebooks and the Makefile are set aside and replaced.
    """
    programs = [*sorted(SHIPPED.glob("notebooks/*.ipynb")), SHIPPED / "Makefile"]
    patterns = ("params/*.yaml", "data/pages/**/*", "data/marks/**/*", "adapters/*/*")
    others = [path for pattern in patterns for path in SHIPPED.glob(pattern)]
    names = {path: path.relative_to(SHIPPED).as_posix() for path in (*programs, *others) if path.is_file()}
    absent = [path for path, name in names.items() if not (folder / name).exists()]
    unlike = [path for path in programs if path not in absent and not holds(folder / names[path], path.read_bytes())]
    if update:
        set_aside(folder, map(names.__getitem__, unlike), "earlier versions")
    written = absent + unlike if update else absent
    for path in written:
        write_atomic(folder / names[path], path.read_bytes())
    said = f"Wrote {len(written)} files, and left {len(names) - len(written)} that were there."
    if unlike and not update:
        said += f" {len(unlike)} differ from this release's: `--update` replaces them, and keeps yours aside."
    return said
