"""What `lockin data` shows of a dataset."""

import io
import json
import math
from collections import Counter
from pathlib import Path

from lockin_kit.errors import LockinError
from lockin_kit.ownership import write_own
from lockin_measure.stimuli.datasets import Dataset

IN_TEXT, ON_SHEET = 5, 24  # items that are shown


def as_json(dataset: Dataset) -> str:
    items = [{"image": item.name, "target": item.target, "correct": item.place} for item in dataset.items]
    skipped = [{"record": record, "reason": reason} for record, reason in dataset.skipped.items()]
    return json.dumps({"items": items, "skipped": skipped}, indent=1)


def as_text(dataset: Dataset) -> str:
    items, answers = dataset.items, Counter(item.place for item in dataset.items)
    lines = [
        f"Boxes are {dataset.convention}.",
        f"{len(items)} items on {len({item.picture.digest for item in items})} screenshots"
        + "".join(f"; {place}: {count}" for place, count in sorted(answers.items())),
        *(f"  {item.place:12} {item.name}  {item.target!r}" for item in items[:IN_TEXT]),
    ]
    if len(items) > IN_TEXT:
        lines.append("  ... (--json lists them all)")
    lines.append(f"{len(dataset.skipped)} records skipped")
    lines += [f"  record {record}: {reason}" for record, reason in dataset.skipped.items()]
    return "\n".join(lines)


def write_sheet(dataset: Dataset, path: Path) -> None:
    """Up to 24 items, evenly spaced through the file."""
    from lockin_utils.plots import screens, style

    if not dataset.items or path.suffix.lower() != ".png":
        raise LockinError("A contact sheet needs at least one usable item, and a name that ends in .png.")
    step = math.ceil(len(dataset.items) / ON_SHEET)
    if step % 2 == 0:  # an odd one shows both of a window's places
        step += 1
    items = dataset.items[::step]
    images = [screens.marked(item.picture.open(), [(item.box, style.RED, "")]) for item in items]
    captions, sheet = [f"{item.place}: {item.target}" for item in items], io.BytesIO()
    with style.themed():
        screens.contact_sheet(images, captions).savefig(sheet, format="png", dpi=130)
    write_own(path, sheet.getvalue())
