"""`lockin origin`: train adapters on histories that are more and less often true, measure each, and tabulate."""

from pathlib import Path

import pandas as pd

from lockin_app.extras.origin import ITEMS, ORIGIN, SETTINGS
from lockin_app.extras.origin.adapters import (
    START,
    Adapter,
    adapters_of,
    measure_items,
    testing_params,
    training_params,
)
from lockin_app.extras.origin.training import require_trainable, train
from lockin_app.pipeline.additions import add_notebook
from lockin_kit.errors import LockinError, tell
from lockin_kit.files import digest
from lockin_measure.identity import model_identity
from lockin_measure.params import OriginParams, Params, with_changes
from lockin_measure.sources import read_source
from lockin_measure.stimuli.items import dataset_of
from lockin_measure.storage.publishing import alone_in
from lockin_measure.storage.tables import Tables
from lockin_utils.study.open_run import open_in


def items_of(params: Params, origin: OriginParams, adapter: Adapter, home: Path) -> pd.DataFrame:
    """Train the adapter and measure it, as far as that is not done."""
    if adapter.kind != START:
        train(training_params(params, origin, adapter, home), adapter.weights(home))
    run = open_in(testing_params(params, adapter, home), home / adapter.name)
    # Training leaves the vision encoder alone, so all adapters share the features of the study's own model.
    run.measurements.features = home / ".features" / digest(model_identity(params.model))
    return measure_items(run, origin.history_steps).assign(
        kind=adapter.kind, true_share=adapter.true_share, seed=adapter.seed
    )


def _overlap(params: Params, training: Params) -> str:
    """A caution, if the training sees a tested screenshot, or a tested control on a scene of the same name."""
    assert training.dataset is not None
    trained = dataset_of(training).items
    tested = dataset_of(params).items if params.dataset else []
    screenshots = {item.picture.digest for item in trained}
    controls = {(item.scene, item.target) for item in trained}
    shared = sum(item.picture.digest in screenshots or (item.scene, item.target) in controls for item in tested)
    return f"{shared} of the dataset's items are in origin.dataset too, so they are no fair test." if shared else ""


def _claim(home: Path, params: Params, origin: OriginParams) -> pd.DataFrame:
    """`home` holds the adapters of one way to train. Returns its settings."""
    shared = params.train.model_dump(exclude={"rank", "grid"}) | origin.model_dump(include={"history_steps"})
    settings = pd.DataFrame([shared])
    tables = Tables(home)
    if "settings" in tables and not tables.holds("settings", settings):
        stored = ", ".join(f"{name}: {column.item()}" for name, column in tables["settings"].items())
        raise LockinError(f"{home} holds adapters that were trained with other settings ({stored}). Move it away.")
    tables.save("settings", settings)
    return settings.assign(cure_steps=origin.cure_steps)


def run_origin(source: Path, out: Path | None) -> str:
    """Returns what to print."""
    params, folder = read_source(source, out)
    if not params.task_record.clicks or not params.origin:
        raise LockinError("This needs a params file with `task: click` and `origin.dataset`, the screens to train on.")
    dataset = (source.parent / Path(params.origin.dataset).expanduser()).resolve()
    origin = params.origin.model_copy(update={"dataset": str(dataset)})
    if "spread" not in params.train.model_fields_set:  # the question is what ordinary fine-tuning teaches
        params = with_changes(params, {"train": {"spread": False}})
    home = (folder / "origin").resolve()
    adapters = adapters_of(origin)
    training = training_params(params, origin, adapters[1], home)
    require_trainable(training)
    testing_params(params, adapters[1], home)  # a model that takes no other adapter is refused before any training
    if caution := _overlap(params, training):
        tell(f"Caution: {caution}")
    with alone_in(folder):
        if open_in(params, folder).folder != folder:
            raise LockinError(
                f"{folder} holds a study of other settings. Run `lockin run` first, or give another --out."
            )
        settings = _claim(home, params, origin)
        parts = []
        for number, adapter in enumerate(adapters, 1):
            tell(f"Adapter {number} of {len(adapters)}: {adapter.name}")
            parts.append(items_of(params, origin, adapter, home))
        settings = settings.assign(caution=caution) if caution else settings
        tables = {ITEMS: pd.concat(parts), SETTINGS: settings}
        add_notebook(ORIGIN, tables, folder, source)
    finding = ORIGIN.finding(Tables(folder / "tables"), params)
    return f"{finding}\nNotebook: {folder / 'notebooks' / ORIGIN.name}.ipynb"
