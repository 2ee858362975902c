"""The terms that may be each cluster's keywords, chosen on a sample of its texts.

A *term* is a word or a pair of words. Its score in a cluster is (p − q) · s, where p is the share
of the cluster's texts that hold it and q the share of all texts. The *specificity* s is 1 less the
entropy of its shares over the clusters, in units of the largest possible entropy. It has the role
of the inverse frequency in class-based TF-IDF (Grootendorst 2022), and is near 0 for words such as
"the" in any language, so no list of stop words is needed.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from evdist.belief.reports import highest_by_label
from evdist.compiled.jit import Array
from evdist.description.words import Words, term_code, term_words

# Three times the keywords that are kept, since a sample ranks the terms only roughly.
CANDIDATES = 30
# A pair takes the place of its words if it makes up most uses of each in the cluster, as "visual
# studio" does.
PHRASE_SHARE = 0.5
# Each of those words must have this share of the pair's specificity, which keeps "the card" out.
# Chosen by reading the keywords of Banking77 and of StackOverflow's titles.
PHRASE_SPECIFICITY = 0.5
# A keyword has a letter, and is no lone letter of an alphabet, such as the "x" of "os x".
_KEYWORD = r"\pL.|.\pL|[\p{Han}\p{Hangul}]"


class Candidates(NamedTuple):
    """Terms of clusters, in the order of the clusters' positions.

    Attributes
    ----------
    vocabulary
        The words of the terms.
    terms
        The distinct terms, as sorted values of ``term_code``.
    cluster, term
        For each candidate, the positions of its cluster and of its term.
    weight
        What its excess share p − q is multiplied by to give its score.
    score
        Its score in the sample.
    """

    vocabulary: pa.Array
    terms: Array
    cluster: Array
    term: Array
    weight: Array
    score: Array

    def spelled(self) -> Array:
        """The text of each candidate."""
        words = [*self.vocabulary.to_pylist(), ""]
        pairs = zip(*term_words(self.terms[self.term], len(self.vocabulary)), strict=True)
        return np.array([f"{words[one]} {words[other]}".strip() for one, other in pairs], object)


def presence(rows: Array, columns: Array, shape: tuple[int, int]) -> Any:
    """A sparse matrix with 1 at these places, however often each is listed."""
    return scipy.sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape).astype(float)


def choose_candidates(texts: pa.Array, labels: Array, chances: Array) -> Candidates:
    """``labels`` are positions in ``chances``, each cluster's chance that a text was sampled."""
    words = Words.of(texts)
    # Words that occur once are most of a vocabulary, and can be no keywords.
    repeated = np.bincount(words.codes, minlength=len(words.vocabulary)) > 1
    kept = pc.and_(pa.array(repeated), pc.not_equal(words.vocabulary, ""))
    words = words.recoded(words.vocabulary.filter(kept).sort())
    found = _score_terms(words, labels, chances)

    is_keyword = pc.match_substring_regex(words.vocabulary, _KEYWORD).to_numpy(False)
    singles = found[found["second"] < 0]
    phrases, within = _find_phrases(found[found["second"] >= 0], singles)
    singles = singles[is_keyword[singles["first"]]].drop(within, errors="ignore")
    phrases = phrases[is_keyword[phrases["first"]] | is_keyword[phrases["second"]]]
    found = pd.concat([phrases, singles])
    best = highest_by_label(found["score"].to_numpy(), found["cluster"].to_numpy(), CANDIDATES)
    found = found.iloc[best]

    used = np.setdiff1d(found[["first", "second"]], [-1])
    first, second = (pd.Index(used).get_indexer(found[own]) for own in ("first", "second"))
    terms, term = np.unique(term_code(first, second, len(used)), return_inverse=True)
    cluster, score, excess = (found[own].to_numpy() for own in ("cluster", "score", "excess"))
    return Candidates(words.vocabulary.take(used), terms, cluster, term, score / excess, score)


def _score_terms(words: Words, labels: Array, chances: Array) -> pd.DataFrame:
    """A row for each cluster and each term that is commoner in it than overall, and repeats."""
    codes, rows = words.terms()
    term, terms = pd.factorize(codes, sort=True)
    members = presence(labels, np.arange(len(labels)), (len(chances), len(labels)))
    counts = (members @ presence(rows, term, (len(labels), len(terms)))).sorted_indices().tocoo()
    (cluster, term), count, sizes = counts.coords, counts.data, members.sum(axis=1)

    inside = count / sizes[cluster]
    overall = np.bincount(term, count / chances[cluster]) / (sizes / chances).sum()
    spread = inside / np.bincount(term, inside)[term]
    entropy = np.bincount(term, -spread * np.log(spread))
    specificity = (1 - entropy / np.log(max(len(np.unique(labels)), 2)))[term]
    excess = inside - overall[term]
    first, second = term_words(terms[term], len(words.vocabulary))
    table = {"cluster": cluster, "first": first, "second": second, "count": count}
    table |= {"excess": excess, "specificity": specificity, "score": excess * specificity}
    kept = (count > 1) & (excess > 1e-9)  # which rounding alone does not reach
    return pd.DataFrame({name: values[kept] for name, values in table.items()})


def _find_phrases(pairs: pd.DataFrame, singles: pd.DataFrame) -> tuple[pd.DataFrame, pd.Index]:
    """The pairs that replace their words, with their best word's score, and those words' rows."""
    by_word = singles.reset_index().set_index(["cluster", "first"])
    sides = [
        by_word.reindex(pd.MultiIndex.from_frame(pairs[["cluster", side]])).set_axis(pairs.index)
        for side in ("first", "second")
    ]
    holds = pairs["first"] != pairs["second"]
    for word in sides:
        holds &= pairs["count"] > PHRASE_SHARE * word["count"]
        holds &= word["specificity"] >= PHRASE_SPECIFICITY * pairs["specificity"]
    phrases = pairs.assign(score=np.maximum(*(word["score"] for word in sides)))[holds]
    return phrases, pd.Index(pd.concat([word["index"][holds] for word in sides]).astype(int))
