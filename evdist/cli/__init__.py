"""The ``evdist`` command. Its flags are public, and nothing in this package is."""

import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from evdist.advice import advising_in
from evdist.cli.arguments import UsageError, build_parser

# How the library's advice names its parameters and remedies here.
_TERMS = {
    "scaling": "scale the columns with --standardize",
    "leaving out": "Leave it out with --keep",
    "ignoring holes": "--missing ignore",
    "ECM": "--method ecm",
    "columns": "--columns",
    "overwrite=True": "--overwrite",
    "n_clusters": "--clusters",
    **{name: f"--{name}" for name in ("within", "recall")},
    "error": "--error",
    "confidence": "--confidence",
    **{name: f"{name} (with --set)" for name in ("d0", "max_iter", "tol")},
    **{name: f"{name} (with --set)" for name in ("sample_size", "n_refits")},
}
_HOMES = {"cluster": "fitting", "train": "fitting", "predict": "applying", "update": "applying"}
_HOMES |= {"dedupe": "duplicates"}
_ONCE_SCALED = {"scaling": "take logarithms of the columns with long tails"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = None
    try:
        with _stoppable(), warnings.catch_warnings(record=True) as caught:
            options = build_parser().parse_args(argv)
            # This takes seconds, which --help must not.
            commands = import_module(f"evdist.cli.{_HOMES[options.command]}")

            with advising_in(_TERMS | _ONCE_SCALED if options.standardize else _TERMS):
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
        _say(f"warning: {message}")
    encoding = sys.stdout.encoding or "utf-8"
    print(summary.encode(encoding, "backslashreplace").decode(encoding))
    return 0


def _say(message: str) -> None:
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
