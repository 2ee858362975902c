"""Texts cut into words, in any language that has spaces. Arrow does the work on strings."""

from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from evdist.compiled.jit import Array

# Only so many characters of a text are read, which bounds the work on a row. They hold about 160
# English words: an abstract, or an article's opening.
LONGEST_TEXT = 1000
# What ends a run of words: a link, or any sign but those in "don't", "c++" and "c#", and the
# joiners that Persian and Indic scripts have within words.
_BREAK = r"https?://\S+|[^\pL\pM\pN\pZ\s'+#\x{200c}\x{200d}]+"
_AROUND_A_WORD = r"^['+#\x{200c}\x{200d}]+|'s$|'+$"


def read_texts(frame: pd.DataFrame) -> pa.Array:
    """The start of each row's text, with its columns joined. A hole is an empty text."""
    columns = [_start_of(column) for _, column in frame.items()]
    joined = pc.binary_join_element_wise(*columns, pa.scalar(" | ", pa.large_string()))
    return pc.utf8_slice_codeunits(pc.utf8_trim(joined, " |"), 0, LONGEST_TEXT)


def _start_of(column: pd.Series) -> pa.Array:
    try:
        texts = pa.array(column, from_pandas=True).cast(pa.large_string())
    except (pa.ArrowException, UnicodeError):  # other objects among the texts, or broken Unicode
        cleaned = column.map(lambda own: str(own).encode(errors="replace"), na_action="ignore")
        texts = pa.array(cleaned.astype(object), pa.large_string(), from_pandas=True)
    texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
    return pc.utf8_slice_codeunits(texts.fill_null(""), 0, LONGEST_TEXT)


class Words(NamedTuple):
    """The words of some texts, end to end.

    Attributes
    ----------
    vocabulary
        The distinct words, in lower case. The empty one stands for punctuation.
    codes, rows
        For each word in the texts: its position in the vocabulary, and that of its text.
    """

    vocabulary: pa.Array
    codes: Array
    rows: Array

    @classmethod
    def of(cls, texts: pa.Array) -> "Words":
        texts = pc.utf8_lower(pc.utf8_normalize(texts, "NFKC"))
        texts = pc.replace_substring(pc.replace_substring(texts, "’", "'"), "-", " ")
        pieces = pc.utf8_split_whitespace(pc.replace_substring_regex(texts, _BREAK, " ' "))
        found = pc.list_flatten(pieces).dictionary_encode()
        # Up to version 24 at least, Arrow's NFKC leaves letters and their accents apart.
        words = pa.array(
            [normalize("NFC", own) for own in found.dictionary.to_pylist()], texts.type
        )
        words = pc.replace_substring_regex(words, _AROUND_A_WORD, "")
        # Arrow lowers every Greek sigma to the usual form, but the end of a word has its own.
        words = pc.replace_substring_regex(words, r"(\p{Greek})σ$", r"\1ς").dictionary_encode()
        codes = words.indices.to_numpy()[found.indices.to_numpy()].astype(np.int64)
        return cls(words.dictionary, codes, pc.list_parent_indices(pieces).to_numpy())

    def recoded(self, vocabulary: pa.Array) -> "Words":
        """The same words as positions in another vocabulary, or −1 for those that it lacks."""
        places = pc.index_in(self.vocabulary, vocabulary).fill_null(-1).to_numpy()
        return Words(vocabulary, places[self.codes].astype(np.int64), self.rows)

    def terms(self) -> tuple[Array, Array]:
        """Each word and each pair of adjacent words as a ``term_code``, and the row of each."""
        known, size = self.codes >= 0, len(self.vocabulary)
        paired = known[:-1] & known[1:] & (self.rows[:-1] == self.rows[1:])
        singles = term_code(self.codes[known], -1, size)
        pairs = term_code(self.codes[:-1][paired], self.codes[1:][paired], size)
        return np.append(singles, pairs), np.append(self.rows[known], self.rows[1:][paired])


def term_code(first: Any, second: Any, n_words: int) -> Array:
    """One number for two words of a vocabulary. For a single word, ``second`` is −1."""
    return (np.asarray(second, np.int64) + 1) * n_words + first


def term_words(codes: Array, n_words: int) -> tuple[Array, Array]:
    """The inverse of ``term_code``."""
    second, first = np.divmod(codes, max(n_words, 1))
    return first, second - 1
