"""What ``describe`` returns, and how it shows in a terminal and in a notebook."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from evdist.belief import display
from evdist.description.keywords import is_preferred
from evdist.description.wording import plain, trait_sentence

# What fits on a few screens, and on a line of 100 characters.
SHOWN_CLUSTERS, SHOWN_COLUMNS, LINE_WIDTH, CELL_WIDTH = 30, 12, 100, 40
_HEADING = ["size", "sure", "ambiguous", "outlier", "confused_with", "stability"]


class _Section(NamedTuple):
    """What is shown of one cluster. Its ``examples`` are rows, or texts in a single column."""

    title: str
    heading: str
    facts: list[str]
    kind: str
    examples: pd.DataFrame


@dataclass(frozen=True, eq=False, repr=False)
class Description:
    """What ``describe`` returns. Print it, or show it in a notebook.

    Attributes
    ----------
    clusters : DataFrame
        Each cluster's ``size``, its shares of ``sure``, ``ambiguous`` and ``outlier`` objects, and
        the cluster that it is most ``confused_with``. If the model has a ``stability_``, the
        column ``stability`` holds it.
    traits : DataFrame
        By cluster, up to five columns that set it apart, the strongest first: the ``column``, its
        ``category`` if it has any, the mean or the share ``inside`` the cluster and ``overall``,
        and their difference in standard deviations, the ``effect``.
    typical : DataFrame
        The three rows of X with the most belief in each cluster, by cluster and X's index.
    names : Series
        A short name for each cluster, from its keywords or else its traits. It ends in "?" if its
        keywords may be chance. If the partition has names, they are these.
    keywords : DataFrame
        By cluster, up to ten words or pairs of words, the best first: the ``keyword``, the shares
        of the texts that hold it ``inside`` the cluster and ``overall``, its ``score``, and whether
        it is ``significant``, or may be chance. It has no rows if X has no text.
    texts : Series
        The three most typical texts of each cluster, by cluster and X's index: those that are
        rich in its keywords, and have much belief in it. Each is cut to 1,000 characters.
    text_columns : tuple
        The columns that were read as free text.
    """

    clusters: pd.DataFrame
    traits: pd.DataFrame
    typical: pd.DataFrame
    names: pd.Series
    keywords: pd.DataFrame
    texts: pd.Series
    text_columns: tuple[Any, ...] = ()
    # The columns of vectors, which the typical rows are printed without.
    _vectors: tuple[Any, ...] = ()

    def __repr__(self) -> str:
        lines = []
        for title, heading, facts, kind, examples in self._sections():
            lines += [f"{title}: {heading}", *(f"  {fact}" for fact in facts)]
            if len(examples) and not examples.shape[1]:
                lines.append(f"  typical rows: {', '.join(map(plain, examples.index))}")
            elif len(examples):
                lines += [f"  typical {kind}:", *_aligned(examples, header=kind == "rows")]
        return "\n".join([*lines, *self._rest()])

    def _repr_html_(self) -> str:
        parts = []
        for title, heading, facts, kind, examples in self._sections():
            items = "".join(f"<li>{display.as_text(fact, None)}</li>" for fact in facts)
            longest = display.LONGEST_TEXT if kind == "rows" else 3 * LINE_WIDTH
            rows = [
                "".join(f"<td>{display.as_text(cell, longest)}</td>" for cell in row)
                for row in _cells(examples, header=kind == "rows" and len(examples) > 0)
            ]
            parts.append(
                f"<div><strong>{display.as_text(title, None)}</strong>: "
                f"{display.as_text(heading, None)}<ul>{items}</ul>"
                f"<details><summary>Typical {kind}</summary>"
                f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table></details></div>"
            )
        return display.as_page("".join([*parts, *self._rest()]))

    def _sections(self) -> Iterator[_Section]:
        total = self.clusters["size"].sum()
        largest = self.clusters["size"].rank(method="first", ascending=False) <= SHOWN_CLUSTERS
        shown = self.clusters[largest].reindex(columns=_HEADING)
        typical, names = self.typical.drop(columns=list(self._vectors)), self.names.to_dict()
        keywords = shown_keywords(self)
        for cluster, size, *shares, rival, stability in shown.itertuples():
            title = f"Cluster {plain(cluster)}" if cluster in names else "No cluster"
            if (name := plain(names.get(cluster, cluster))) not in (plain(cluster), _lower(title)):
                title += f' "{name}"'
            heading = f"{size:,} object{'s' * (size != 1)} ({size / total:.0%})"
            if size:
                heading += "; {:.0%} sure, {:.0%} ambiguous, {:.0%} outliers".format(*shares)
            heading += "" if pd.isna(stability) else f"; stability {stability:.2f}"
            heading += "" if pd.isna(rival) else f"; confused with {plain(rival)}"
            traits = _of_cluster(self.traits, cluster).itertuples(index=False)
            facts = [trait_sentence(*trait[:4]) for trait in traits]
            kind, examples = "rows", typical
            if len(words := _of_cluster(keywords, cluster)):
                doubt = "" if words["significant"].any() else ", which may be chance"
                facts.insert(0, f"keywords{doubt}: {', '.join(map(plain, words['keyword']))}")
                kind, examples = "texts", self.texts.to_frame()
            yield _Section(title, heading, facts, kind, _of_cluster(examples, cluster).droplevel(0))

    def _rest(self) -> list[str]:
        count = len(self.clusters) - SHOWN_CLUSTERS
        return [f"and {count:,} smaller clusters, which are in the tables"] * (count > 0)


def shown_keywords(description: Description) -> pd.DataFrame:
    """The keywords of the clusters that text describes best, and not those that are all chance."""
    keywords = description.keywords
    preferred = is_preferred(keywords.index, keywords["significant"], description.traits.index)
    return keywords[keywords.index.isin(keywords.index[preferred])]


def _lower(title: str) -> str:
    return title[0].lower() + title[1:]


def _of_cluster(table: pd.DataFrame, cluster: Any) -> pd.DataFrame:
    return table[table.index.get_level_values(0) == cluster]


def _cells(rows: pd.DataFrame, *, header: bool) -> list[list[str]]:
    """The index and the first columns, as text."""
    shown = rows.iloc[:, :SHOWN_COLUMNS]
    lines = [("", *shown.columns)] * header + list(shown.itertuples(name=None))
    return [list(map(plain, line)) for line in lines]


def _aligned(rows: pd.DataFrame, *, header: bool) -> list[str]:
    """Indented lines of a table, with as many columns as fit."""
    cells = _cells(rows, header=header)
    lines = ["  "] * len(cells)
    for at, column in enumerate(zip(*cells, strict=True)):
        room = LINE_WIDTH - len(lines[0]) - len("  " + "  …")
        width = min(max(map(len, column)), room if at and rows.shape[1] == 1 else CELL_WIDTH)
        if width > room:
            break
        texts = (display.shortened(cell, width).ljust(width) for cell in column)
        lines = [f"{line}  {text}" for line, text in zip(lines, texts, strict=True)]
    is_cut = width > room or rows.shape[1] > SHOWN_COLUMNS
    return [(line + "  …" * is_cut).rstrip() for line in lines]
