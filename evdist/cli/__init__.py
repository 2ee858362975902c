"""The ``evdist`` command. Its flags are public, and nothing in this package is."""

import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from evdist.cli.arguments import UsageError, parse

# The library's advice, in the terms of the command line.
_RESCALE = "scale the columns first, for example with TableEncoder or dask-ml's StandardScaler"
_FLAGS = {
    _RESCALE: "scale the columns with --standardize",
    "Leave it out if": "Leave it out with --keep if",
    "To use an identifier or text as it is, list it in columns.": "--columns uses any of them.",
    "Or use ECM": "Or use --method ecm",
    "raise n_clusters": "raise --clusters",
    "Raise max_iter or tol.": "Raise max_iter or tol, with --set.",
    "Raise max_iter.": "Raise max_iter, with --set.",
    "set a d0 above": "pass --set d0=VALUE with a value above",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = None
    try:
        with _stoppable(), warnings.catch_warnings(record=True) as caught:
            options = parse(argv)
            from evdist.cli import commands  # takes seconds, which --help must not

            summary = getattr(commands, options.command)(options)
    except _Stopped as stop:
        _say("stopped.")
        return 128 + stop.args[0]
    except Exception as error:
        if options is not None and options.traceback:
            raise
        expected = isinstance(error, ValueError | TypeError | OSError | ImportError)
        _say(f"error: {error}" if expected else f"error: {error!r}. --traceback shows where.")
        return 2 if isinstance(error, UsageError) else 1
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        if getattr(options, "standardize", False):
            message = message.replace(_RESCALE, "take logarithms of the columns with long tails")
        _say(f"warning: {message}")
    encoding = sys.stdout.encoding or "utf-8"
    print(summary.encode(encoding, "backslashreplace").decode(encoding))
    return 0


def _say(message: str) -> None:
    for advice, flag in _FLAGS.items():
        message = message.replace(advice, flag)
    print("evdist:", *message.splitlines(), file=sys.stderr)


class _Stopped(KeyboardInterrupt):
    """Holds the number of a signal."""


@contextmanager
def _stoppable() -> Iterator[None]:
    """Make Ctrl-C and a batch system's SIGTERM unwind the command, once, so that it cleans up."""
    in_charge = threading.current_thread() is threading.main_thread()
    wanted = (signal.SIGINT, signal.SIGTERM) if in_charge else ()
    numbers = [number for number in wanted if signal.getsignal(number) != signal.SIG_IGN]

    def stop(number: int, _: Any) -> None:
        for other in numbers:
            signal.signal(other, signal.SIG_IGN)
        raise _Stopped(number)

    earlier = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
