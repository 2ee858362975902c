"""Checkpoints: a folder, each of whose entries is saved whole or not at all.

The entry "fit-0" says which fit this is. Any other is named after its stage or loop, and after
the number of steps that it holds.
"""

import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from evdist import __version__
from evdist.belief import MassBlock, Masses, MassRows, rows_of
from evdist.blocks import Blocks, Kept, as_lazy_as, near
from evdist.blocks.fingerprint import fingerprint
from evdist.blocks.folder import Folder
from evdist.compat.checkpoints import former_defaults, has_other_stages
from evdist.compat.states import upgraded_stage
from evdist.intake import read_rows
from evdist.storage import versions

Value = TypeVar("Value")

# A step is not written until this many times the last write's duration has passed.
RESPITE = 9
LOOSEST_AUTO_TOL = 1e-4

# The names of stages start with this where the folder also holds an earlier release's, left unused.
REDONE = "redone."
_AFRESH = "To start afresh, give another checkpoint or delete that one."
_ENTRY = re.compile(r"([^/]*)-(\d+)/")


class Checkpoint:
    """Its ``seed`` is the given one, unless the folder holds a fit that has drawn its own."""

    def __init__(self, url: Any, estimator: Any, seed: int) -> None:
        self._root, self._lazy, self._prefix = Folder.at(url), False, ""
        self._steps = _finished_entries(self._root)
        self._written: dict[str, int] = {}
        self._due: dict[str, float] = {}
        given = estimator.get_params(deep=False)
        parameters = {name: _summary(value) for name, value in given.items() if name != "verbose"}
        method = type(estimator).__name__
        self._fit: dict[str, Any] = {"estimator": method, "parameters": parameters, "seed": seed}
        self._fit["version"] = __version__
        if self._steps:
            if self._steps.get("fit") != 0:
                raise ValueError(
                    f"{self._root} holds saves, but no fit-0, so it is not a checkpoint. A "
                    "checkpoint needs a folder of its own."
                )
            self._fit = self._read("fit", 0)
            self._require_same({"estimator": method}, self._fit)
            self._require_same(parameters, self._upgraded(estimator, parameters))
            if has_other_stages(method, self._fit.get("version")):
                self._prefix, own = REDONE, (name for name in self._steps if REDONE in name)
                self._steps = {name.removeprefix(REDONE): self._steps[name] for name in own}
                self._steps["fit"] = 0
        self.seed: int = self._fit["seed"]

    def bind(self, *, notes_rows: bool = False, **data: Any) -> None:
        self._lazy = next(iter(data.values())).lazy
        self._root.require_shared(workers=self._lazy and notes_rows)
        found = {name: _summary(value) for name, value in data.items()}
        for name in {**found, **self._fit.setdefault("data", found)}:
            if found.get(name, "None") != self._fit["data"].get(name, "None"):
                raise self._refusal(f"from other data: its {name} differ{'s' * (name != 'hints')}")

    def once(self, name: str, compute: Callable[[], Value]) -> Value:
        if name in self._steps:
            return upgraded_stage(self._read(name, 0))
        self._write(name, 0, value := compute())
        return value

    def recall(self, name: str, start: Any) -> tuple[Any, list[float]]:
        """The last state of a loop, and the changes until then."""
        if name not in self._steps:
            return start, []
        fields, changes = self._read(name, self._steps[name])
        if not hasattr(start, "_fields"):
            return _placed(fields["state"], start), changes
        placed = {key: _placed(value, getattr(start, key)) for key, value in fields.items()}
        return start._replace(**placed), changes

    def note(self, name: str, state: Any, changes: list[float], *, last: bool) -> None:
        """Offer the state after a step: a named tuple of values that can be stored, or one such."""
        began = time.monotonic()
        if not last and began < self._due.get(name, 0):
            return
        fields = state._asdict() if hasattr(state, "_fields") else {"state": state}
        fields = {key: self._to_write(value) for key, value in fields.items()}
        self._write(name, len(changes), (fields, changes))
        # An entry that was recalled stays: Dask reads it again if a worker is lost.
        if name in self._written:
            self._entry(name, self._written[name]).remove()
        self._written[name] = len(changes)
        self._due[name] = time.monotonic() + RESPITE * (time.monotonic() - began)

    def _to_write(self, value: Any) -> Any:
        """The workers write for a lazy fit. For any other, they need not see the folder."""
        if not isinstance(value, Blocks):
            return value
        return Kept.of(replace(value, lazy=self._lazy, uploaded=value.remote))

    def _entry(self, name: str, n_steps: int) -> Folder:
        return self._root / f"{self._prefix * (name != 'fit')}{name}-{n_steps}"

    def _read(self, name: str, n_steps: int) -> Any:
        try:
            return versions.read(self._entry(name, n_steps), {}, held_lazily=self._lazy)
        except (FileNotFoundError, ValueError) as error:
            cause = str(error).removesuffix(versions.OWN_FOLDER)
            raise ValueError(f"The checkpoint cannot be read: {cause} {_AFRESH}") from error

    def _write(self, name: str, n_steps: int, value: Any) -> None:
        # Not before now, so that a fit that fails on bad input leaves the folder free.
        if "fit" not in self._steps:
            versions.write(self._entry("fit", 0), self._fit)
            self._steps["fit"] = 0
        versions.write(self._entry(name, n_steps), value)

    def _upgraded(self, estimator: Any, given: dict[str, str]) -> dict[str, str]:
        """The stored parameters. A call that left one at its default is still the same call."""
        stored = dict(self._fit["parameters"])
        changed = former_defaults(self._fit["estimator"], self._fit.get("version"))
        defaults = type(estimator)().get_params(deep=False) if changed else {}
        for name, former in changed.items():
            was_default = stored.setdefault(name, _summary(former)) == _summary(former)
            if was_default and given[name] == _summary(defaults[name]):
                stored[name] = given[name]
        return stored

    def _require_same(self, given: dict[str, Any], stored: dict[str, Any]) -> None:
        # A parameter that is newer than the checkpoint is not compared.
        for name, value in given.items():
            if stored.get(name, value) != value and not _goes_further(name, stored[name], value):
                raise self._refusal(f"with {name}={stored[name]}, and this fit has {name}={value}")

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(f"The checkpoint {self._root} was made {cause}. {_AFRESH}")


def _finished_entries(root: Folder) -> dict[str, int]:
    """The most steps that are stored whole, by name."""
    steps: dict[str, int] = {}
    for file in versions.files_of(root):
        entry = _ENTRY.match(file)
        inside = file[entry.end() :] if entry else file
        if not versions.is_own(inside) or not (entry or inside.startswith("data-")):
            found = f"holds {file}, which is no part of a checkpoint" if file else "is a file"
            raise ValueError(f"{root} {found}. A checkpoint needs a folder of its own.")
        if entry and inside == "zarr.json":
            steps[entry[1]] = max(steps.get(entry[1], 0), int(entry[2]))
    return steps


def _goes_further(name: str, stored: str, given: str) -> bool:
    """Whether this parameter only lets the loops run longer."""
    if name not in ("max_iter", "tol") or given == repr("auto"):
        return False
    if stored == repr("auto"):
        return float(given) < LOOSEST_AUTO_TOL
    return float(given) > float(stored) if name == "max_iter" else float(given) < float(stored)


def _placed(value: Any, like: Any) -> Any:
    if not isinstance(like, Blocks):
        return value
    return as_lazy_as(near(value.align(like.lengths), like), like)


def _summary(value: Any) -> str:
    """A parameter or some data as a short text, which is the same in every process."""
    if isinstance(value, Real):
        return repr(value if isinstance(value, int) else float(value)).removesuffix(".0")
    if value is None or isinstance(value, str):
        return repr(value if value is None else str(value))
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return "None"  # either way the stored seed is used
    if callable(value):
        return "<a function>"
    if isinstance(value, Masses | MassRows):
        rows = (rows_of(value) if isinstance(value, Masses) else value).measured()
        sets = _summary(np.hstack(rows.focal.arrays))
        return sets + _summary(rows.blocks().map(partial(_entries, len(rows.focal))))
    if not isinstance(value, Blocks):
        value = read_rows(value, "A parameter").blocks
    return f"<values {fingerprint(value.measured())}>"


def _entries(n_sets: int, block: MassBlock) -> tuple[Any, ...]:
    """The masses that are not zero, whichever way the block holds them."""
    sets, held = np.broadcast_to(block.of_sets(np.arange(n_sets)), block.mass.shape), block.mass > 0
    return np.nonzero(held)[0], sets[held], block.mass[held]
