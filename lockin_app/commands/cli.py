"""The `lockin` command. Each subcommand imports what it needs, so that a slip is answered at once."""

import argparse
import re
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import get_args

from lockin_app.commands import capture as capturing
from lockin_kit import cli as kit
from lockin_measure.params import BoxFormat, MarkParams, check_unit, load_params
from lockin_measure.tasks import TASKS


def _run(args: argparse.Namespace) -> int:
    from lockin_app.pipeline.studies import run_study

    print(run_study(args.params, args.out, args.slurm))
    return 0


def _measure(args: argparse.Namespace) -> int:
    from lockin_app.pipeline.studies import measure_study

    if measure_study(args.params, args.out, *args.shard):
        print("The study is fully measured. `lockin run` now only executes the notebooks.")
    else:
        print("This shard has done what it can. What is left needs the other shards: when they are in, run it again.")
    return 0


def _check(args: argparse.Namespace) -> int:
    from lockin_app.commands.check import check
    from lockin_utils.study.open_run import open_source

    return 0 if check(open_source(args.params, args.out)) else 1


def _data(args: argparse.Namespace) -> int:
    from lockin_app.commands.preview import as_json, as_text, write_sheet
    from lockin_measure.stimuli.datasets import read_dataset

    params = None if args.task in TASKS else load_params(Path(args.task))
    task, style = (params.task_record, params.marks) if params else (args.task, MarkParams())
    dataset = read_dataset(args.file, task, args.box, args.images, args.window, args.unit, style=style)
    print(as_json(dataset) if args.json else as_text(dataset))
    if args.json:
        print(f"Boxes are {dataset.convention}.", file=sys.stderr)
    if args.sheet:
        write_sheet(dataset, args.sheet)
    return 0


def _capture(args: argparse.Namespace) -> int:
    return capturing.capture(args)


def _train(args: argparse.Namespace) -> int:
    from lockin_app.extras.origin.training import export, train
    from lockin_measure.sources import read_source

    params, folder = read_source(args.params, args.out)
    if args.export:
        print(f"Wrote {export(params, args.export)} examples to {args.export}.")
    else:
        folder = args.out or folder.with_name(f"{folder.name}-adapter")  # a study of the same params has `folder`
        train(params, folder)
        print(f"The adapter is in {folder}, with its loss curve. Give that folder as model.adapter in a params file.")
    return 0


def _episodes(args: argparse.Namespace) -> int:
    from lockin_app.extras.episodes.command import play_shard, run_episodes

    if args.shard:
        print(play_shard(args.params, args.out, *args.shard))
    else:
        print(run_episodes(args.params, args.out, args.slurm))
    return 0


def _origin(args: argparse.Namespace) -> int:
    from lockin_app.extras.origin.command import run_origin

    print(run_origin(args.params, args.out))
    return 0


def _compare(args: argparse.Namespace) -> int:
    from lockin_app.pipeline.comparison import compare

    compare(args.runs, args.out)
    print(f"The comparison, beside the paper's numbers: {args.out / 'notebooks' / 'compare_models.ipynb'}")
    print(f"Its figures are in {args.out / 'figures'}, and its LaTeX in {args.out / 'tables' / 'latex'}.")
    return 0


def _figures(args: argparse.Namespace) -> int:
    from lockin_app.commands.figures import redraw

    are_drawn = [redraw(folder, args.trust) for folder in args.runs]
    return 0 if all(are_drawn) else 1


def _test(args: argparse.Namespace) -> int:
    from lockin_app.commands.verify import verify

    return 0 if verify(args.runs, args.trust) else 1


def _init(args: argparse.Namespace) -> int:
    from lockin_app.commands.init import lay_out

    print(lay_out(args.folder, args.update))
    print(f"Next: lockin run {args.folder / 'params' / 'quick.yaml'}")
    return 0


def _lab(_args: argparse.Namespace) -> int:
    from lockin_app.commands.lab import open_lab

    open_lab()


def _shard(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d+)/(\d+)", text)) or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shard; write 2/8 for the second of eight")
    return int(found[1]), int(found[2])


def _unit(text: str) -> str:
    try:
        return check_unit(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lockin", description="Study visual lock-in in a vision-language model.")
    parser.add_argument("--version", action="version", version=f"lockin {version('visual-lockin')}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    commands = {}
    for action, purpose in {
        _run: "measure what is missing, execute the notebooks and write the report",
        _check: "try a params file in a minute or two, and estimate its study",
        _measure: "only measure, all of a study or one shard of it",
        _capture: "make a dataset from web pages, with controls that really moved",
        _train: "teach a model to click, with a LoRA adapter",
        _origin: "train adapters on histories that are more and less often true, and compare their lock-in",
        _episodes: "let an agent work through tasks in a browser, under each defence; it really clicks",
        kit.run_audit: kit.AUDIT,
        _data: "show what is understood of an annotation file",
        _compare: "set finished studies side by side",
        _figures: "rebuild the figures from the stored tables",
        _test: "run studies' executed notebooks again with nbval, and compare their outputs",
        _init: "lay out the notebooks, params, pages and Makefile in a folder",
        _lab: "open JupyterLab on the notebooks",
    }.items():
        name = action.__name__.rpartition("_")[2]
        commands[action] = subparsers.add_parser(name, help=purpose, description=purpose)
        commands[action].set_defaults(action=action)
    for action in (_run, _check, _measure, _origin, _episodes):
        commands[action].add_argument("params", type=Path, help="a params file, or a study's folder")
        commands[action].add_argument("--out", type=Path, help="the study's folder (default: outputs/<file's name>)")
    for action in (_compare, _figures):
        commands[action].add_argument("runs", type=Path, nargs="+", help="studies' folders")
    commands[_test].add_argument("runs", type=Path, nargs="*", help="studies' folders (default: all in outputs/)")
    for action in (_figures, _test):
        commands[action].add_argument("--trust", action="store_true", help="run code that only the study has")
    commands[_run].add_argument("--slurm", action="store_true", help="measure in Slurm job arrays")
    commands[_measure].add_argument("--shard", type=_shard, default=(1, 1), metavar="I/N", help="the I-th of N shards")
    spreading = commands[_episodes].add_mutually_exclusive_group().add_argument
    spreading("--slurm", action="store_true", help="play in a Slurm job array")
    spreading("--shard", type=_shard, metavar="I/N", help="only play the I-th of N shards")
    commands[_compare].add_argument("--out", type=Path, default=Path("outputs/compare"))
    commands[_init].add_argument("folder", type=Path, nargs="?", default=Path())
    commands[_init].add_argument("--update", action="store_true", help="replace its notebooks, and keep the old aside")
    train = commands[_train].add_argument
    train("params", type=Path, help="a params file with `task: click` and a dataset")
    train("--out", type=Path, help="the adapter's folder (default: outputs/<file's name>-adapter)")
    train("--export", type=Path, metavar="JSONL", help="do not train: write the examples as chat messages")
    kit.add_audit_flags(commands[kit.run_audit])
    capturing.add_flags(commands[_capture])
    data = commands[_data].add_argument
    data("file", type=Path, help="CSV, JSON Lines, JSON, COCO, labelme or parquet; or a folder of such JSON or parquet")
    data("--task", default="vertical", help=f"{', '.join(TASKS)}, or a params file with a task of your own")
    data("--box", choices=get_args(BoxFormat), help="what a box's numbers mean (01: fractions of the image)")
    data("--unit", type=_unit, help="what they count: pixels, fractions, percent, 1000, 1280x720 or 2x")
    data("--images", type=Path, help="the folder that image names start from")
    data("--window", type=int, metavar="PX", help="crop around each target, once to either side")
    data("--json", action="store_true", help="print the items and the skipped records as JSON")
    data("--sheet", type=Path, metavar="PNG", help="draw a contact sheet with the boxes")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return kit.run(_parser().parse_args(argv))
