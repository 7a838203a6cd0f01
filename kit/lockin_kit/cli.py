"""`lockin-kit audit`, which is also `lockin audit`, and how any command ends."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from lockin_kit.audit import audit
from lockin_kit.errors import LockinError

AUDIT = "list the steps of an agent's log that repeat an outdated click"


def add_audit_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("log", type=Path, help="messages or steps in JSON or JSON Lines, or a folder of results")
    flag("--agent", help="how it writes a click: a built-in name or a params file; with marks, as 'Click [{number}]'")
    flag("--max-pixels", type=int, metavar="N", help="for a resized frame: the most that the server leaves of an image")
    flag("--out", type=Path, metavar="HTML", help="the page (default: <log's name>.audit.html, beside the log)")
    flag("--images", type=Path, metavar="DIR", help="a folder of screenshots besides the log's own")


def run_audit(args: argparse.Namespace) -> int:
    print(audit(args.log, args.agent, args.out, args.images, args.max_pixels))
    return 0


def run(args: argparse.Namespace) -> int:
    """Do `args.action`, and return the exit code. An error that the user can fix is one line."""
    try:
        return int(args.action(args))
    except BrokenPipeError:  # piped into `head`
        return 1
    except (LockinError, OSError) as error:
        print(f"lockin: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nlockin: stopped. What is finished is kept; run the same command to go on.", file=sys.stderr)
        return 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="lockin-kit", description="Find outdated clicks in an agent's log.")
    command = parser.add_subparsers(required=True, metavar="COMMAND").add_parser("audit", help=AUDIT, description=AUDIT)
    command.set_defaults(action=run_audit)
    add_audit_flags(command)
    return run(parser.parse_args(argv))
