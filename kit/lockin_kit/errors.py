"""The one exception that users are meant to see, and the one way to tell them something on the side."""

import sys


class LockinError(Exception):
    """A problem that the user can fix. The message names the cause and the remedy."""


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
