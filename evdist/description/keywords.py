"""Keywords and typical texts, in two passes whose memory does not grow with the vocabulary.

The first pass samples each cluster's texts, to choose candidates. The second counts those in all
the texts. Neither depends on where the blocks end.
"""

from collections.abc import Sequence
from functools import partial, reduce
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import rel_entr

from evdist.belief.reports import highest_by_label
from evdist.blocks import Blocks, add, by_slices, join, uniforms
from evdist.compiled.jit import Array
from evdist.description.candidates import Candidates, choose_candidates, presence
from evdist.description.words import Words, read_texts

# As many as BERTopic lists, and as many texts as a table has typical rows.
MOST_KEYWORDS, TYPICAL_TEXTS = 10, 3
# The clusters share a sample of this many texts, but each gets a number between the two bounds. A
# word in a tenth of a cluster's texts repeats among 40 of them nine times in ten, and among 500 so
# does a word in a hundredth.
SAMPLE_TEXTS, CLUSTER_TEXTS = 100_000, (40, 500)
# A sample of long texts is thinned to this many bytes, whose words take about 300 MB to count.
SAMPLE_BYTES = 2**23
# Texts are cut into words this many at a time: at most about as many bytes as the sample.
SLICE_TEXTS = 8192
# A keyword is significant if its count has at most the chance exp(−12) to arise at
# random, by Chernoff's bound. Among 10,000 words, one passes by luck in under one cluster in ten.
LEAST_SURPRISE = 12


class Keywords(NamedTuple):
    """What the texts say of the clusters. Both tables have the column ``cluster``, a position.

    Attributes
    ----------
    terms
        Each cluster's best terms in order: ``keyword``, its shares ``inside`` and ``overall``, its
        ``score``, and whether it is ``significant``: more than chance would give.
    texts
        Each cluster's most typical ones, as ``text``, with the index of their rows.
    """

    terms: pd.DataFrame
    texts: pd.DataFrame

    def preferred(self, traits: pd.DataFrame) -> pd.DataFrame:
        """The terms that may name their cluster."""
        clusters = pd.Index(self.terms["cluster"])
        return self.terms[is_preferred(clusters, self.terms["significant"], traits.index)]


def is_preferred(clusters: pd.Index, significant: pd.Series, with_traits: pd.Index) -> Array:
    """For each keyword: whether it is significant, or its cluster has no such one and no trait."""
    sure = significant.to_numpy(bool)
    return sure | ~clusters.isin([*clusters[sure], *with_traits])


def find_keywords(
    frames: Blocks, names: Sequence[Any], standings: Blocks, sizes: Array
) -> Keywords:
    """``standings`` has each row's label and its belief in it. ``sizes`` ends with that of −1.

    The texts of label −1 count among all texts, but get no keywords.
    """
    frames = frames.map(itemgetter(list(names)))  # before small blocks are joined, and so copied
    chances = np.minimum(np.clip(SAMPLE_TEXTS // len(sizes), *CLUSTER_TEXTS) / sizes.clip(1), 1)
    draw = partial(_draw_texts, chances)
    sample = frames.reduce(draw, standings, frames.positions(), merge=pa.concat_tables)
    share = min(SAMPLE_BYTES / (pc.sum(pc.binary_length(sample["text"])).as_py() or 1), 1)
    sample = sample.filter(pc.less(sample["draw"], share))
    texts, labels = sample["text"].combine_chunks(), sample["label"].to_numpy()
    candidates = choose_candidates(texts, labels, chances)
    count = partial(_count_block, len(sizes), candidates)
    return _rank_terms(candidates, *frames.reduce(count, standings, merge=_merge_counts))


def no_keywords(index: pd.Index, n_clusters: int) -> Keywords:
    """The result for a table that has no text, and this index of no rows."""
    candidates = choose_candidates(pa.array([], pa.large_string()), np.empty(0, int), np.ones(1))
    typical = pd.DataFrame({"cluster": np.empty(0, int), "text": np.empty(0, str)}, index)
    return _rank_terms(candidates, (np.zeros(n_clusters), np.empty(0), np.empty(0)), typical)


def _draw_texts(chances: Array, frame: pd.DataFrame, standings: Any, rows: pd.Index) -> pa.Table:
    """The sampled texts that are not empty, each with its label and a uniform draw."""
    labels = standings[0] % len(chances)
    draws = uniforms(0, int(rows[0]), len(rows)) / chances[labels]
    kept = np.flatnonzero(draws < 1)
    texts = read_texts(frame.iloc[kept])
    sample = pa.table({"text": texts, "label": labels[kept], "draw": draws[kept]})
    return sample.filter(pc.not_equal(texts, ""))


def _count_block(
    n_clusters: int,
    candidates: Candidates,
    frame: pd.DataFrame,
    standings: tuple[Array, Array],
) -> Any:
    labels, belief = standings
    count = partial(_count_slice, n_clusters, candidates)
    parts = by_slices(count, SLICE_TEXTS, frame, labels % n_clusters, belief)
    return reduce(lambda done, part: _merge_counts([done, part]), parts)


def _count_slice(
    n_clusters: int,
    candidates: Candidates,
    frame: pd.DataFrame,
    labels: Array,
    belief: Array,
) -> tuple[tuple[Array, Array, Array], pd.DataFrame]:
    """The texts by cluster, by term and by candidate, and each cluster's most typical ones."""
    texts = read_texts(frame)
    words = Words.of(texts)
    codes, rows = words.recoded(candidates.vocabulary).terms()
    term, n_terms = pd.Index(candidates.terms).get_indexer(codes), len(candidates.terms)
    rows, term = presence(rows[term >= 0], term[term >= 0], (len(frame), n_terms)).nonzero()
    places = pd.Index(_term_in_cluster(candidates.cluster, candidates.term, n_terms))
    found = places.get_indexer(_term_in_cluster(labels[rows], term, n_terms))
    rows, found = rows[found >= 0], found[found >= 0]
    counts = (
        np.bincount(labels, pc.not_equal(texts, "").to_numpy(False), n_clusters),
        np.bincount(term, minlength=n_terms),
        np.bincount(found, minlength=len(places)),
    )

    # Roots keep one keyword from outweighing several, and a long text from winning by its length.
    held = np.bincount(rows, np.sqrt(candidates.score[found].clip(0)), len(frame))
    score = belief * held / np.sqrt(np.bincount(words.rows, minlength=len(frame)) + 1)
    table = {"cluster": labels, "score": score, "text": texts.to_pandas().array}
    return counts, _most_typical(pd.DataFrame(table, frame.index)[score > 0])


def _term_in_cluster(cluster: Array, term: Array, n_terms: int) -> Array:
    """One number for the positions of a cluster and a term."""
    return cluster.astype(np.int64) * n_terms + term


def _merge_counts(parts: Sequence[Any]) -> Any:
    counts, typical = zip(*parts, strict=True)
    return add(counts), _most_typical(join(typical))


def _most_typical(texts: pd.DataFrame) -> pd.DataFrame:
    """Each cluster's distinct texts of highest score; the earlier row wins a tie."""
    texts = texts.iloc[np.argsort(-texts["score"].to_numpy(), kind="stable")]
    plain = pd.DataFrame(
        {"cluster": texts["cluster"].array, "text": texts["text"].str.lower().array}
    )
    texts = texts[~plain.duplicated().to_numpy()]
    score, labels = texts["score"].to_numpy(), texts["cluster"].to_numpy()
    return texts.iloc[highest_by_label(score, labels, TYPICAL_TEXTS)]


def _rank_terms(
    candidates: Candidates, totals: tuple[Array, Array, Array], typical: pd.DataFrame
) -> Keywords:
    (sizes, by_term, counts), cluster = totals, candidates.cluster
    inside, overall = counts / sizes[cluster], by_term[candidates.term] / max(sizes.sum(), 1)
    score = (inside - overall) * candidates.weight
    best = highest_by_label(score, cluster, MOST_KEYWORDS)
    best = best[(score[best] > 0) & (cluster[best] < len(sizes) - 1)]
    table = {"cluster": cluster, "keyword": candidates.spelled(), "inside": inside}
    surprise = sizes[cluster] * (rel_entr(inside, overall) + rel_entr(1 - inside, 1 - overall))
    table |= {"overall": overall, "score": score, "significant": surprise >= LEAST_SURPRISE}
    terms = pd.DataFrame(table).iloc[best]
    return Keywords(terms, typical[typical["cluster"] < len(sizes) - 1])
