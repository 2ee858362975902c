"""Write api.md from the signatures and docstrings: ``python docs/api.py``."""

import inspect
import re
from functools import cached_property
from pathlib import Path

import evdist

HEAD = """\
# API reference

<!-- Written by `python docs/api.py`. Edit the docstrings, not this page. -->

These names are public, as is the [command line](cli.md). `help(name)` explains each parameter.
Estimators also have scikit-learn's `get_params` and `set_params`, and clusterers its `fit_predict`.
"""


def page():
    names = {name: getattr(evdist, name) for name in evdist.__all__}
    modules = [evdist, *filter(inspect.ismodule, names.values())]
    parts, seen = [HEAD], set()
    for module in modules:
        found = [getattr(module, name) for name in module.__all__]
        found = [item for item in found if item not in seen and not inspect.ismodule(item)]
        seen.update(found)
        parts.append(f"## {module.__name__}\n")
        if functions := [item for item in found if not inspect.isclass(item)]:
            parts.append(table("Function", {item.__name__: item for item in functions}))
        parts += map(section, filter(inspect.isclass, found))
    return "\n".join(parts)


def section(cls):
    lines = [f"### {cls.__name__}\n", f"{summary(cls)}\n"]
    if not any(name.startswith("_") for name in inspect.signature(cls).parameters):
        lines.append(f"`{call(cls.__name__, cls)}`\n")
    owners = [base for base in cls.__mro__ if base.__module__.startswith("evdist")]
    if public := [base for base in owners[1:] if base.__name__ in evdist.__all__]:
        lines.append(f"It also has all that `{public[0].__name__}` has.\n")
        owners = owners[: owners.index(public[0])]
    members = {name: item for base in owners[::-1] for name, item in vars(base).items()}
    members = {name: item for name, item in members.items() if not name.startswith("_")}
    explained = {
        name: getattr(cls, name)
        for name, item in members.items()
        if inspect.isroutine(item) or isinstance(item, property | cached_property)
        if inspect.getdoc(item) or callable(item)
        if not re.fullmatch("set_.*_request", name)
    }
    plain = [name for name, item in members.items() if name.isupper() or isinstance(item, property)]
    if attributes := [n for n in dict.fromkeys(documented(cls) + plain) if n not in explained]:
        lines.append(f"Attributes: {', '.join(f'`{name}`' for name in attributes)}.\n")
    return "\n".join([*lines, table("Member", explained)])


def documented(cls):
    """The names in a docstring's section "Attributes"."""
    if like := re.search(r"attributes are those\s+of ``(\w+)``", inspect.getdoc(cls)):
        return documented(getattr(evdist, like[1]))
    found = re.search(r"(?s)\nAttributes\n-+\n(.*?)(\n\n|$)", inspect.getdoc(cls))
    entries = re.findall(r"(?m)^\w[\w, ]*", found[1]) if found else []
    return [name.strip() for entry in entries for name in entry.split(",")]


def table(title, items):
    rows = [f"| `{call(name, item)}` | {summary(item)} |\n" for name, item in sorted(items.items())]
    return "".join([f"| {title} | Does |\n|---|---|\n", *rows])


def call(name, item):
    if not callable(item):
        return name
    signature = inspect.signature(item)
    bare = [
        p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"
    ]
    return f"{name}{inspect.Signature(bare)}".replace("'", '"')


def summary(item):
    text = (inspect.getdoc(item) or "").split("\n\n")[0]
    return " ".join(text.split()).replace("``", "`").replace("|", r"\|")


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
