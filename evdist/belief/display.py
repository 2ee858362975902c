"""Masses and partitions as HTML, for notebooks. Lazy ones are described and never computed."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from evdist.belief import reports
from evdist.belief.frames import Frame, set_text
from evdist.belief.rows import MassRows
from evdist.blocks import some_rows

MOST_ROWS, MOST_ENTRIES, MOST_CLUSTERS, LONGEST_TEXT = 5, 4, 12, 60
# A partition with more masses than this, or more objects, is summarised from a sample.
MOST_MASSES, MOST_OBJECTS = 2**24, 2**21

# Text takes the page's colour, and these stand out on both white and black.
_COLORS = {"sure": "#3a92cc", "ambiguous": "#999999", "outliers": "#e06c1b"}
_LEFT, _MUTED = "text-align:left", "opacity:0.75"


def masses_html(kind: str, rows: MassRows) -> str:
    """The largest masses of the first rows."""
    if rows.lazy:
        return _page(kind, rows, "row", "element", _not_computed(rows, "[:5].compute()"))
    first = rows.take(range(min(rows.n_rows, MOST_ROWS)))
    kinds = np.array(list(_COLORS))[reports.statuses(rows.focal)]
    block, lines = first.blocks().compute(), []
    for name, mass in zip(first.index.blocks.compute(), block.dense(len(rows.focal)), strict=True):
        largest = np.argsort(-mass, kind="stable")[: np.count_nonzero(mass)]
        cells = [
            _cell(f"{_bar({kinds[k]: mass[k]}, 3)} {mass[k]:.3g} {_set(rows, k)}", _LEFT)
            for k in largest[:MOST_ENTRIES]
        ]
        if len(rest := largest[MOST_ENTRIES:]):
            more = f"{mass[rest].sum():.2g} on {_counted(len(rest), 'more set')}"
            cells.append(_cell(more, f"{_LEFT};{_MUTED}"))
        lines.append([f"<th>{as_text(name)}</th>", *cells])
    body = _table(lines)
    if rows.n_rows > MOST_ROWS:
        body += _note(f"The first {MOST_ROWS} rows, each with its largest masses.")
    return _page(kind, rows, "row", "element", body)


def partition_html(kind: str, rows: MassRows) -> str:
    """The shares of sure, ambiguous and outlying objects, in all and by cluster."""
    if rows.lazy:
        return _page(kind, rows, "object", "cluster", _not_computed(rows, "summary()"))
    if not rows.n_rows:
        return _page(kind, rows, "object", "cluster", "")
    counted, notes = rows, []
    size = min(MOST_OBJECTS, max(MOST_MASSES // rows.width, 1))
    if rows.n_rows > size:
        sample = some_rows(rows.n_rows, size // 8 + 1)
        counted = rows.take(sample)
        notes.append(
            f"Counted in a random {len(sample):,} objects; <code>summary()</code> counts all."
        )
    table = reports.summary(counted)
    shares = table[list(_COLORS)].sum() / table["size"].sum()
    keys = [f"{_bar({name: 1}, 0.7)} {name} {share:.1%}" for name, share in shares.items()]
    if len(table) > MOST_CLUSTERS:
        table = table.nlargest(MOST_CLUSTERS, "size")
        notes.append(f"The {MOST_CLUSTERS} largest clusters; <code>summary()</code> lists all.")
    body = f'<div style="margin:0.4em 0">{" &#8195;".join(keys)}</div>{_clusters(table)}'
    return _page(kind, rows, "object", "cluster", body + "".join(map(_note, notes)))


def _clusters(table: pd.DataFrame) -> str:
    usual = ["size", *_COLORS, "confused_with"]
    others = table.drop(columns=usual).dropna(axis=1, how="all")
    titles = ["cluster", "size", *_COLORS, "confused with", *map(as_text, others), ""]
    lines = [[f"<th>{title}</th>" for title in titles]]
    for at, (name, size, *counts, rival) in enumerate(table[usual].itertuples()):
        parts = dict(zip(_COLORS, np.divide(counts, table["size"].max()), strict=True))
        cells = [f"{count:,}" for count in (size, *counts)]
        cells.append("" if rival is None or rival is pd.NA else as_text(rival))
        cells += map(_cluster_value, others.iloc[at])
        lines.append(
            [f"<th>{as_text(name)}</th>", *map(_cell, cells), _cell(_bar(parts, 12), _LEFT)]
        )
    return _table(lines)


def _cluster_value(value: Any) -> str:
    return "" if pd.isna(value) else f"{value:.2f}" if isinstance(value, float) else as_text(value)


def _page(kind: str, rows: MassRows, row: str, element: str, body: str) -> str:
    lengths = rows.sources[0].known_lengths
    facts = [
        f"{row}s not yet counted" if lengths is None else _counted(sum(lengths), row),
        _counted(len(rows.frame), element) + _names(rows.frame),
        _counted(len(rows.focal), "focal set"),
    ]
    body += "".join(map(_note, reports.suggestion(rows.suggested)))
    return as_page(f"<div><strong>{escape(kind)}</strong>: {', '.join(facts)}</div>{body}")


def as_page(body: str) -> str:
    # These classes keep MathJax from reading the dollar signs in names as mathematics.
    return f'<div class="evdist tex2jax_ignore mathjax_ignore">{body}</div>'


def _not_computed(rows: MassRows, call: str) -> str:
    blocks = _counted(len(rows.sources[0].tasks), "block")
    return _note(
        f"Lazy, in {blocks}. Nothing is computed until you ask, as with <code>{call}</code>."
    )


def _names(frame: Frame) -> str:
    if frame == tuple(range(len(frame))):
        return ""
    return f" ({', '.join([*map(as_text, frame[:8]), *['…'] * (len(frame) > 8)])})"


def _set(rows: MassRows, position: int) -> str:
    members = rows.focal.sets[position]
    if not members or len(members) == len(rows.frame) > 1:
        return "Ω (any)" if members else "∅ (none)"
    return as_text(set_text(members, rows.frame))


def shortened(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def as_text(name: Any, longest: int | None = LONGEST_TEXT) -> str:
    text = str(name) if longest is None else shortened(str(name), longest)
    # Each "$" has an element to itself, for front ends that typeset whatever the classes say.
    return escape(text).replace("$", "<span>$</span>")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _bar(shares: dict[str, Any], width: float) -> str:
    return "".join(
        f'<span style="display:inline-block;height:0.7em;width:{share * width:.2f}em;'
        f'background:{_COLORS[name]}"></span>'
        for name, share in shares.items()
    )


def _cell(content: str, look: str = "text-align:right") -> str:
    return f'<td style="{look};white-space:nowrap">{content}</td>'


def _table(lines: Iterable[Sequence[str]]) -> str:
    rows = "".join(f"<tr>{''.join(cells)}</tr>" for cells in lines)
    return f'<table style="margin:0.4em 0;width:auto">{rows}</table>'


def _note(content: str) -> str:
    return f'<div style="{_MUTED}">{content}</div>'
