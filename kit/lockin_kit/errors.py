"""The one exception that users are meant to see, and the one way to tell them something on the side."""

import os
import sys

IN_BATCH = "LOCKIN_IN_BATCH"  # set in the kernels of a command, which tells the user things itself


class LockinError(Exception):
    """A problem that the user can fix. The message names the cause and the remedy."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [f"{type(self).__name__}: {self}"]


def in_batch() -> bool:
    return bool(os.environ.get(IN_BATCH))


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
