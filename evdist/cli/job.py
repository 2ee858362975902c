"""What all commands do around a model: connect, read INPUT, and deliver whole results or none."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
import distributed
import pandas as pd
from distributed.system import MEMORY_LIMIT

import evdist
from evdist.blocks import Blocks, Progress, Verbosity
from evdist.blocks.folder import Folder
from evdist.blocks.publishing import publish, require_free, staging
from evdist.blocks.workers import require_visible
from evdist.cli import hints, outputs, places, results
from evdist.cli.arguments import UsageError
from evdist.cli.arrays import open_npy, open_zarr
from evdist.cli.columns import Wanted
from evdist.cli.dialect import CsvFormat
from evdist.cli.inputs import Input, input_format, read_array, read_csv, read_parquet
from evdist.cli.text import CsvFile
from evdist.reporting.files import locate_page, require_free_page
from evdist.reporting.page import require_plotly
from evdist.storage.versions import inspect_store

# The share of the memory that INPUT's numbers may take, so as not to be read again at each pass.
HELD_SHARE = 1 / 8
BYTES_A_MIXED_CELL = 32
_PLACES = {"model": "MODEL", "input": "INPUT", "output": "OUTPUT", "save": "--save"}
_PLACES |= {"checkpoint": "--checkpoint", "report": "--report", **hints.FLAGS}


class Job:
    """Making one reads the flags that all commands share, checks the paths, and changes nothing."""

    _scratch: Folder
    #: Where to write the report, which ``publish`` then moves into place.
    report_draft: Folder

    def __init__(self, options: Namespace) -> None:
        self.options, self._start = options, time.monotonic()
        if options.report:
            _require_reportable(options.report)
        self._csv = CsvFormat._make(getattr(options, flag) for flag in CsvFormat._fields)
        self.verbose: Verbosity = "auto" if options.progress is None else options.progress
        self._client: distributed.Client | None = None
        urls = {name: getattr(options, key) for key, name in _PLACES.items()}
        self._places = {name: places.locate(url) for name, url in urls.items() if url}
        self._store = self._places.get("--save")
        self._in_place = options.command == "update" and self._store is None
        if options.output is None:
            self._places["MODEL"] = self._places.pop("--save")
        self._output_format = outputs.output_format(options.output) if options.output else ""
        self.input_format = input_format(self._places["INPUT"], options.input_format, self._csv)
        places.require_apart(self._places)
        self._require_free()

    @contextmanager
    def running(self) -> Iterator[None]:
        beside = self._places.get("OUTPUT") or self._places["MODEL"]
        with ExitStack() as stack:
            self._scratch = stack.enter_context(staging(beside))
            if self.options.report:
                draft = stack.enter_context(staging(self._places["--report"])) / "report.html"
                self.report_draft = draft
            if self.options.scheduler:
                self._client = stack.enter_context(_connect(self.options.scheduler))
                self._require_shared(self._client)
            yield

    def progress(self, title: str) -> Progress:
        return Progress(title, self.verbose)

    def read(self, wanted: Wanted) -> Input:
        place, kind = self._places["INPUT"], self.input_format
        if kind == "csv":
            file, copy = CsvFile(place, self._csv), self._scratch / "input.parquet"
            with self.progress("Parsing") as progress:
                source = read_csv(file, wanted, copy, progress)
        elif kind == "parquet":
            source = read_parquet(place, wanted)
        else:
            source = read_array(*(open_zarr if kind == "zarr" else open_npy)(place), wanted)
        if self._output_format:
            outputs.require_writable(self._output_format, source.schema)
        return source

    def hints(self) -> dict[str, Any]:
        """The pairs in the files of hints, as ``fit`` takes them."""
        return {
            name: hints.read_pairs(self._places[flag], flag, self._csv.encoding, self._scratch)
            for name, flag in hints.FLAGS.items()
            if flag in self._places
        }

    def held(self, values: Blocks, bytes_a_cell: int) -> Blocks:
        """These blocks, kept in memory if there is ample room."""
        memory = MEMORY_LIMIT
        if self._client is not None:
            workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
            memory = sum(worker["memory_limit"] or 0 for worker in workers)
        size = values.n_rows * values.width * bytes_a_cell
        return values.persist() if size <= HELD_SHARE * memory else values

    def held_input(self, source: Input) -> Input:
        """Likewise for the used columns of INPUT."""
        size = BYTES_A_MIXED_CELL if self.options.encode else source.empty.itemsize
        return source._replace(values=self.held(source.values, size))

    def write(
        self, rows: Blocks, source: Input, classes: Any = None, without: str | None = None
    ) -> pd.Series:
        """Prepare OUTPUT, and return the number of rows of each label and status."""
        with self.progress("Results") as progress:
            progress.show("computing")
            parts, counts = results.write_parts(rows, source, self._scratch, without)
            lacking = results.NO_LABEL in counts.index.get_level_values(0)
            no_class = results.no_class(classes) if lacking else None
            outputs.write_output(self._output_format, parts, self._finished(), progress, no_class)
        return counts

    def publish(self, model: Any = None) -> None:
        self._require_free()  # again, since a fit can take hours
        if self._in_place:  # last, so that a command that fails leaves MODEL as it was
            publish(self._finished(), self._places["OUTPUT"])
            return evdist.save(model, self.options.model, overwrite=True)
        store = self._store
        new = store is not None and not store.exists()
        try:
            if store is not None:
                evdist.save(model, self.options.save, overwrite=self.options.overwrite)
            if self._output_format:
                publish(self._finished(), self._places["OUTPUT"])
            if self.options.report:
                publish(self.report_draft, self._places["--report"])
        except BaseException:
            if store is not None and new:
                store.remove()
            raise

    def epilogue(self) -> str:
        stored = self.options.model if self._in_place else self.options.save
        paths = self.options.output, self.options.report, stored and f"the model {stored}"
        written = " and ".join(filter(None, paths))
        return f"Wrote {written} in {time.monotonic() - self._start:.1f} s."

    def _finished(self) -> Folder:
        return self._scratch / f"output.{self.options.output.rstrip('/').split('.')[-1].lower()}"

    def _require_free(self) -> None:
        if self._output_format:
            places.require_free_output(self._places["OUTPUT"], self.options.overwrite)
        if self.options.report:
            require_free_page(self._places["--report"], self.options.overwrite)
        if store := self._store:
            inspect_store(store)
            require_free(store, self.options.overwrite or not store.files())

    def _require_shared(self, client: distributed.Client) -> None:
        if not client.nthreads():
            print(f"evdist: waiting for a worker at {self.options.scheduler}", file=sys.stderr)
            client.wait_for_workers(1)
        place, name = self._scratch / "started", "OUTPUT" if self.options.output else "MODEL"
        require_visible(client, place.filesystem, place.path, f"The folder of {name}")
        if self.input_format != "csv":
            place = self._places["INPUT"]
            require_visible(client, place.filesystem, place.path, "INPUT")


def _require_reportable(url: str) -> None:
    require_plotly()
    try:
        locate_page(url)
    except ValueError as error:
        raise UsageError(str(error)) from None


def _connect(address: str) -> distributed.Client:
    if address.startswith("tls://") and not dask.config.get("distributed.comm.tls.ca-file", None):
        raise UsageError(
            "A tls:// scheduler needs certificates: set distributed.comm.tls.ca-file, .client.cert "
            "and .client.key in Dask's configuration."
        )
    try:
        return distributed.Client(address)
    except (OSError, ValueError) as error:
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        raise OSError(f"The --scheduler {address} cannot be reached: {error}{cause}") from error
