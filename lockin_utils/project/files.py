"""Where notebooks lie: in a project, in the package, and executed in a study."""

from pathlib import Path

from lockin_measure.storage.manifest import home_of
from lockin_measure.storage.publishing import DRAFT

_PACKAGE = Path(__file__).parent.parent
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent  # a wheel, or a checkout
SIGNS_OF_A_STUDY = ("tables", "measurements", "scenes/request.json")


def notebooks_in(folder: Path) -> dict[str, Path]:
    """By name, without the suffix."""
    return {path.stem: path for path in sorted(folder.glob("notebooks/[!.]*.ipynb"))}


def is_a_study(folder: Path) -> bool:
    return any((folder / part).exists() for part in SIGNS_OF_A_STUDY)


def sources_in(project: Path) -> dict[str, Path]:
    """The notebooks that a project runs: its own, which may have been edited, and for the rest the shipped ones.

    A study's folder is data, so the notebooks that it stores never count as a project's.
    """
    own = {} if is_a_study(project) else notebooks_in(project)
    return notebooks_in(SHIPPED) | own


def project_of(study: Path) -> Path | None:
    """The folder in whose `outputs` the study lies. A variant or a draft belongs to the project of its study."""
    home = study.parent if study.name == DRAFT else home_of(study)
    for path in (home.absolute(), home.resolve()):  # `outputs` may be a link to another disk
        if path.parent.name == "outputs" and not is_a_study(path.parent.parent):
            return path.parent.parent.resolve()
    return None
