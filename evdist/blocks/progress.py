"""What a fit tells its user: one progress bar, and warnings."""

from __future__ import annotations

import inspect
import sys
import threading
import warnings
from typing import Literal

from tqdm import tqdm

from evdist.blocks.compilation import is_compiling

Verbosity = bool | int | Literal["auto"]

QUIET_SECONDS = 2.0
# A pipeline of scikit-learn fits its transformers through joblib's cache.
_NO_CALLERS = ("evdist.", "sklearn.", "joblib.memory")
_FORMAT = "{desc}: {percentage:3.0f}%|{bar:20}| {elapsed}{postfix}"


class Progress:
    """A text bar that names the stage of a fit, and keeps ticking through a long pass.

    Text works in terminals and in every notebook front end, with no widget to install. With
    ``verbose="auto"`` it appears there alone, and only once a fit has lasted a while.
    """

    def __init__(self, title: str, verbose: Verbosity) -> None:
        self._title, self._stage = title, ""
        self._delay = QUIET_SECONDS if verbose == "auto" else 0.0
        self._wanted = _someone_is_watching() if verbose == "auto" else bool(verbose)
        self._bar: tqdm | None = None
        self._finished = threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> Progress:
        if self._wanted:
            self._bar = tqdm(
                desc=self._title, total=1.0, delay=self._delay, miniters=0, bar_format=_FORMAT
            )
            self._ticker.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._bar is not None:
            self._finished.set()
            self._ticker.join()
            if error is None:
                self.show("done", 1.0)
            self._bar.close()

    def show(self, stage: str, done: float = 0.0) -> None:
        """Name the stage, and the share of it that is done."""
        if self._bar is not None:
            self._stage, self._bar.n = stage, done
            self._draw(self._bar, compiling=False)

    def _tick(self) -> None:
        while self._bar is not None and not self._finished.wait(0.5):
            self._draw(self._bar, compiling=is_compiling())

    def _draw(self, bar: tqdm, *, compiling: bool) -> None:
        notes = [self._stage, "compiling for first use" * compiling]
        bar.set_postfix_str(", ".join(filter(None, notes)), refresh=False)
        bar.update(0)


SILENT = Progress("", verbose=False)


def _someone_is_watching() -> bool:
    in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())


def warn(message: Warning | str) -> None:
    """Warn in the name of the nearest caller outside evdist and the pipelines that run it."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_NO_CALLERS):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
