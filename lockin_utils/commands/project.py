"""The notebooks, params, pages, adapter and Makefile that ship with the package, and a folder made of them."""

from pathlib import Path

from lockin_kit.files import write_atomic

_PACKAGE = Path(__file__).parent.parent
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent  # a wheel, or a checkout


def notebook(name: str, home: Path) -> Path:
    """The user's own copy under `home`, which may have been edited, or else the shipped one."""
    own = home / "notebooks" / f"{name}.ipynb"
    return own if own.exists() else SHIPPED / "notebooks" / own.name


def lay_out(folder: Path) -> tuple[list[Path], list[Path]]:
    """Copy the shipped files into `folder`. Returns those written, and those that were there and were left alone."""
    written: list[Path] = []
    kept: list[Path] = []
    for source in [
        *sorted(SHIPPED.glob("notebooks/*.ipynb")),
        *sorted(SHIPPED.glob("params/*.yaml")),
        *sorted(path for path in SHIPPED.glob("data/pages/**/*") if path.is_file()),
        *sorted(SHIPPED.glob("adapters/*/*")),
        SHIPPED / "Makefile",
    ]:
        target = folder / source.relative_to(SHIPPED)
        (kept if target.exists() else written).append(target)
        if not target.exists():
            write_atomic(target, source.read_bytes())
    return written, kept
