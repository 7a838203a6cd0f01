"""A run's tables. They never go over a finished study, and never beside results of other settings."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from lockin_measure.folders import variant_folder
from lockin_measure.jobs.measurements import Measurements
from lockin_measure.stimuli.items import copy_scenes, is_stored, load_items, spec_of
from lockin_measure.storage.manifest import Settings, manifest_of, read_manifest, stored_settings, write_manifest
from lockin_measure.storage.publishing import is_finished
from lockin_measure.storage.tables import Tables
from lockin_utils.analysis.gate import Gate


class Results(Tables):
    """The tables of a run. While the gate does not pass, each one says so."""

    def __init__(self, study: Path, settings: Settings, measurements: Measurements, gate: Callable[[], Gate]) -> None:
        super().__init__(study / "tables")
        self._settings = settings
        self._measurements = measurements
        self._gate = gate

    def manifest(self, folder: Path) -> dict[str, Any]:
        """This run's manifest, as it would stand in `folder`."""
        model_info = self._measurements.model_info if self._measurements.known else None
        return manifest_of(self._settings, model_info, folder, home=self._measurements.store.folder.parent)

    def _fill_variant(self, variant: Path) -> None:
        if not is_stored(variant):
            copy_scenes(self.study, variant)
        load_items(self._settings.params, variant, spec_of(self._settings.params, look_at_source=False))
        write_manifest(variant, self.manifest(variant))

    def claim_folder(self) -> None:
        """Record this run's settings in its folder, or move on if another run's have come to stand there."""
        if read_manifest(self.study) and (changes := self._settings.changes_from(stored_settings(self.study))):
            variant = variant_folder(self._home, changes, self._settings)
            self._move_to(variant, "The study was replaced after this run was opened.")
        if not is_finished(self.study):
            write_manifest(self.study, self.manifest(self.study))

    def _for_storing(self, table: pd.DataFrame) -> pd.DataFrame:
        marked = self._gate().mark(table)
        self.claim_folder()
        return marked
