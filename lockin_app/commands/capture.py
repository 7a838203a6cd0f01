"""`lockin capture`: its flags, and what it says at the end."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

from lockin_kit.errors import LockinError
from lockin_kit.ownership import require_own
from lockin_measure.params import MarkParams
from lockin_measure.tasks import TASKS

PLACES = [name for name, task in TASKS.items() if not task.clicks]
KINDS_OF_MOVE = ("scroll", "viewport", "reorder", "version")


def _size(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)[x×](\d+)", text.lower())
    if not found or not all(96 <= int(side) <= 8192 for side in found.groups()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size; write 1920x1080, with sides from 96 to 8192")
    return int(found[1]), int(found[2])


def _between(low: float, high: float, kind: type = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= (value := kind(text)) <= high:
            raise argparse.ArgumentTypeError(f"give a number from {low} to {high}, not {text}")
        return value

    return number


def add_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("sources", nargs="+", metavar="SOURCE", help="addresses, HTML files, or folders of them")
    flag("--out", type=Path, required=True, help="a new folder for items.csv and the screenshots")
    flag("--before", nargs="+", action="extend", default=[], metavar="SOURCE", help="another version of each source")
    flag("--task", choices=PLACES, default="vertical", help="what must change about a target: its place, or its mark")
    flag("--most-marks", type=_between(2, 1000), metavar="N", help="for --task mark: targets have numbers up to N")
    flag("--moves", nargs="+", choices=KINDS_OF_MOVE, default=KINDS_OF_MOVE, help="the kinds of move to look for")
    flag("--viewport", type=_size, metavar="WxH", help="take whole screens of this size (default: windows of 1100x900)")
    flag("--window", type=_between(96, 8192), metavar="PX", help="take squares of this side (default: 512)")
    flag("--scale", type=_between(0.5, 4, float), default=1, help="device pixels per CSS pixel")
    flag("--storage-state", type=Path, metavar="JSON", help="a login, as Playwright saves it")
    flag("--moves-per-page", type=_between(1, 100), default=2, metavar="N", help="each gives two screenshots")
    flag(
        "--targets", type=_between(1, 100), metavar="N", help="the most on one screenshot (default: 4; on a still, 100)"
    )
    flag("--stills", type=_between(1, 100), default=0, metavar="N", help="for training: N screenshots a page, no moves")
    flag(
        "--labels", type=Path, metavar="TXT", help="rename the controls of each still, from a file with a label a line"
    )
    flag("--written-names", action="store_true", help="leave out controls that only an ARIA label or a tooltip names")
    flag("--hide-pictures", action="store_true", help="paint pictures grey")
    flag("--colours", type=_between(2, 256), metavar="N", help="save smaller PNGs, with a palette of N colours")
    flag("--offline", action="store_true", help="let a page load nothing from other hosts")
    flag("--timeout", type=_between(1, 3600, float), default=60, metavar="S", help="seconds for one page")
    flag("--chromium", metavar="PATH", help="the browser (default: LOCKIN_CHROMIUM, PATH, then Playwright's own)")


def _read_labels(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise LockinError(f"{path} is not UTF-8. Save it again in that encoding.") from None
    if not (labels := list(dict.fromkeys(filter(None, map(str.strip, lines))))):
        raise LockinError(f"{path} holds no label.")
    return labels


def capture(args: argparse.Namespace) -> int:
    import pandas as pd

    from lockin_app.capture.crawl import ITEMS, PROGRESS, Crawl
    from lockin_app.capture.fence import Settings, check_login
    from lockin_app.capture.moves import Chooser
    from lockin_app.capture.sources import find_pages
    from lockin_app.commands.preview import write_sheet
    from lockin_measure.stimuli.datasets import read_dataset

    items_file, sheet = args.out / ITEMS, args.out / "sheet.png"
    require_own(sheet)
    if args.storage_state:
        check_login(args.storage_state)
    if args.labels and not args.stills:
        raise LockinError("--labels goes with --stills.")
    labels = _read_labels(args.labels) if args.labels else []
    settings = Settings(
        viewport=args.viewport or Settings.viewport,
        window=args.window or (None if args.viewport else Settings.window),
        scale=args.scale,
        storage_state=args.storage_state,
        offline=args.offline,
        hide_pictures=args.hide_pictures,
        colours=args.colours,
        timeout=args.timeout,
        chromium=args.chromium,
    )
    pages = find_pages(args.sources, args.before)
    chooser = Chooser(
        TASKS[args.task], args.targets or (100 if args.stills else 4), args.written_names, args.most_marks
    )
    skipped = Crawl(args.out, settings, chooser, args.moves, args.moves_per_page, args.stills, labels).run(pages)
    style = MarkParams(most=args.most_marks)
    write_sheet(read_dataset(items_file, "click" if args.stills else args.task, style=style), sheet)
    (args.out / PROGRESS).unlink()
    items = pd.read_csv(items_file)
    captured = f"{len(pages) - len(skipped)} of {len(pages)} pages"
    print(f"{len(items)} items on {items.image.nunique()} screenshots, from {captured}.")
    for title, column in (("Moves", items.move), ("Controls", items.kind)):
        print(f"{title}: " + ", ".join(f"{name} {count}" for name, count in column.value_counts().items()))
    print(f"Look at {sheet}, then give {items_file} as `dataset` in a params file.")
    return 0
