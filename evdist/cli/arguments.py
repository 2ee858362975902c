"""The flags. Only the standard library is imported here."""

import ast
import codecs
import csv
from argparse import Action, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from contextlib import suppress
from typing import Any, NoReturn

import evdist

METHODS = {
    "ecm": "ECM",
    "fcm": "FCM",
    "mixture": "EvidentialMixture",
    "evclus": "EVCLUS",
    "eknnclus": "EKNNClus",
    "graph": "GraphClustering",
    "density": "DensityClustering",
}
CLASSIFIERS = {"eknn": "EKNNClassifier", "enn": "ENNClassifier", "graph": "GraphClassifier"}


class UsageError(ValueError):
    """The flags are wrong, whatever the files hold."""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


class _Once(Action):
    def __call__(self, parser: Any, namespace: Namespace, values: Any, flag: Any = None) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{flag} takes one file, and is given twice")
        setattr(namespace, self.dest, values)


def build_parser() -> ArgumentParser:
    parser = _Parser(prog="evdist", description=evdist.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"evdist {evdist.__version__}")
    # The code that commands share takes a flag that a command lacks as one that is not given.
    parser.set_defaults(model=None, output=None, save=None, report=None, checkpoint=None)
    parser.set_defaults(clusters=None, must_link=None, cannot_link=None)
    parser.set_defaults(standardize=False, encode=False, missing=None)
    commands = parser.add_subparsers(dest="command", required=True)
    _add_cluster(commands)
    _add_train(commands)
    _add_predict(commands)
    _add_update(commands)
    _add_dedupe(commands)
    return parser


def _command(commands: Any, name: str, job: str, paths: str, example: str) -> ArgumentParser:
    result = "store it" if name == "train" else "write a row of results for each, in their order"
    return commands.add_parser(
        name,
        help=job,
        description=f"{job.capitalize()}, and {result}.",
        usage=f"evdist {name} {paths} [flags]",
        prog=f"evdist {name}",
        epilog=f"Example: evdist {name} {example}",
        allow_abbrev=False,
    )


def _add_cluster(commands: Any) -> None:
    job = "find clusters among the rows of a table"
    example = "trips.csv groups.csv --clusters 4 --keep id --standardize --save model"
    parser = _command(commands, "cluster", job, "INPUT OUTPUT", example)
    add = parser.add_argument_group("method").add_argument
    add("--method", choices=METHODS, type=str.lower, default="ecm", help="default: ecm")
    auto = "ecm, fcm, mixture and graph take auto, which is the default of graph"
    add("--clusters", type=_clusters, metavar="N", help=f"default: 8; {auto}")
    file: dict[str, Any] = {"action": _Once, "type": _path, "metavar": "FILE"}
    pairs = "for ecm and evclus: a CSV file of pairs of row numbers, from 0, that belong together"
    add("--must-link", **file, help=pairs)
    add("--cannot-link", **file, help="the same for pairs that belong apart")
    add("--save", type=_path, metavar="MODEL", help="store the model, for evdist predict")
    _add_fitting(add)

    add = parser.add_argument_group("seeing the clusters").add_argument
    add("--report", **file, help="write an HTML page with a map, names, examples and a search")
    add("--names", action="store_true", help="add the name of each row's cluster to OUTPUT")
    add("--map", action="store_true", help="add each row's place on a map: map_x and map_y")
    shown = "the only columns that names and the report may show (default: the used and the kept)"
    _add_columns(add, "--show", help=shown)
    _add_shared(parser, "all but those of --keep")


def _add_train(commands: Any) -> None:
    job = "fit a classifier to the labelled rows of a table"
    example = "birds.csv model --target species --encode"
    parser = _command(commands, "train", job, "INPUT MODEL --target COLUMN", example)
    add = parser.add_argument_group("method").add_argument
    add("--target", type=_path, required=True, metavar="COLUMN", help="the classes; may have holes")
    add("--method", choices=CLASSIFIERS, type=str.lower, default="eknn", help="default: eknn")
    _add_fitting(add)

    add = parser.add_argument_group("a promised error").add_argument
    rate = "evdist predict then accepts answers of which at most this share is wrong, such as 0.05"
    add("--error", type=_share, metavar="RATE", help=rate)
    add("--confidence", type=_share, metavar="P", help="the chance that this holds (default: 0.9)")
    held = "of the labelled rows, to check and not to train on (default: 0.2, up to 50,000 rows)"
    add("--hold-back", type=_share, metavar="SHARE", help=held)
    _add_shared(parser, "all but the target and those of --keep", writes=False)


def _add_fitting(add: Any) -> None:
    add("--standardize", action="store_true", help="scale each column to mean 0 and variance 1")
    add("--encode", action="store_true", help="take text, dates and holes too, and scale all")
    add("--missing", choices=["raise", "ignore"], help="ignore: a row with holes is less sure")
    add("--seed", type=_count, metavar="N", help="for all methods but density (default: 0)")
    add(
        "--set",
        type=_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="another parameter of the method, such as beta=1.5 or focal_sets=pairs; repeatable",
    )
    add("--checkpoint", type=_path, metavar="URL", help="keep the fit's state, and resume from it")


def _add_predict(commands: Any) -> None:
    job, example = "apply a saved model to new rows", "model new.parquet groups.parquet --keep id"
    parser = _command(commands, "predict", job, "MODEL INPUT OUTPUT", example)
    parser.add_argument("model", type=_path, metavar="MODEL", help="from --save or evdist.save")
    add = parser.add_argument_group("classifiers").add_argument
    add("--reject", type=float, metavar="LOSS", help="the loss of rejecting a row; 0.3 by default")
    add("--novelty", type=float, metavar="LOSS", help="that of calling it novel, such as 0.32")
    _add_shared(parser, "those of the fit, by name")


def _add_update(commands: Any) -> None:
    job = "add clusters to a saved model for the new groups among some rows"
    example = "model week2.parquet groups2.parquet --keep id"
    parser = _command(commands, "update", job, "MODEL INPUT OUTPUT", example)
    parser.add_argument("model", type=_path, metavar="MODEL", help="of ecm or graph; it is changed")
    where = "store the updated model here, and leave MODEL as it is"
    parser.add_argument("--save", type=_path, metavar="NEW", help=where)
    _add_shared(parser, "those of the fit, by name")


def _add_dedupe(commands: Any) -> None:
    job = "find the rows that nearly repeat an earlier one"
    example = "posts.parquet once.parquet --columns embedding --keep text --metric cosine"
    paths, example = "INPUT OUTPUT --within DISTANCE", f"{example} --within 0.05 --drop"
    parser = _command(commands, "dedupe", job, paths, example)
    add = parser.add_argument_group("duplicates").add_argument
    within = "the most by which a duplicate differs from the row kept for it"
    add("--within", type=float, required=True, metavar="DISTANCE", help=within)
    metrics = ["euclidean", "cosine", "manhattan"]
    add("--metric", choices=metrics, default="euclidean", help="default: euclidean")
    recall = "of the pairs within the distance, to find (default: 0.99)"
    add("--recall", type=float, default=0.99, metavar="SHARE", help=recall)
    add("--drop", action="store_true", help="write only the rows that are kept")
    _add_shared(parser, "all but those of --keep")


def _add_shared(parser: ArgumentParser, default_columns: str, *, writes: bool = True) -> None:
    add = parser.add_argument
    add("input", type=_path, metavar="INPUT", help="Parquet, zarr, npy or CSV: a path or a URL")
    if writes:
        add("output", type=_path, metavar="OUTPUT", help="a name ending in .parquet, .zarr or .csv")
    else:
        add("save", type=_path, metavar="MODEL", help="where to store it, for evdist predict")

    add = parser.add_argument_group("files").add_argument
    _add_columns(add, "--columns", help=f"the columns to use (default: {default_columns})")
    kept = "copy to OUTPUT" if writes else "leave out"
    _add_columns(add, "--keep", help=f"columns to {kept}, such as an identifier")
    add("--input-format", choices=["parquet", "zarr", "npy", "csv"], help="default: by its name")
    add("--overwrite", action="store_true", help="replace earlier results, once all went well")

    add = parser.add_argument_group("CSV input").add_argument
    add("--delimiter", type=_delimiter, metavar="CHAR", help="such as ';' or tab (default: found)")
    add("--decimal", choices=[".", ","], metavar="CHAR", help="the decimal mark (default: found)")
    add("--encoding", type=_encoding, metavar="NAME", help="such as cp1252 (default: utf-8)")
    add("--skip-lines", type=_count, metavar="N", help="lines above the header (default: found)")
    add("--header", action=BooleanOptionalAction, help="whether the first row holds names")
    add("--totals", action=BooleanOptionalAction, help="whether the last row holds totals")

    add = parser.add_argument_group("running").add_argument
    add("--scheduler", type=_path, metavar="ADDRESS", help="of Dask (default: local threads)")
    add("--progress", action=BooleanOptionalAction, help="default: for long steps in a terminal")
    add("--traceback", action="store_true", help="show where an error arose")


def _add_columns(add: Any, flag: str, help: str) -> None:
    add(flag, type=_names, action="extend", default=[], metavar="A,B", help=help)


def _path(text: str) -> str:
    if not text.strip():
        raise ArgumentTypeError("it is empty")
    return text


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a number between 0 and 1, such as 0.05")


def _clusters(text: str) -> int | str:
    return "auto" if text.lower() == "auto" else _count(text)


def _names(text: str) -> list[str]:
    """A name that holds a comma is quoted, as in a CSV file."""
    return [name.strip() for name in next(csv.reader([_path(text)], skipinitialspace=True))]


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    try:
        return name.strip(), ast.literal_eval(value.strip())
    except (ValueError, SyntaxError):
        return name.strip(), value.strip()


def _delimiter(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if len(text) != 1 or not text.isascii() or text in '"\r\n':
        raise ArgumentTypeError(f"{text!r} is neither one plain character nor the word tab")
    return text


def _encoding(text: str) -> str:
    try:
        "".encode(text)
        return codecs.lookup(text).name
    except LookupError:
        raise ArgumentTypeError(f"{text!r} is not the name of a text encoding") from None
