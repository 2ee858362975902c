"""A short name for each cluster, from its keywords or its traits."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from os.path import commonprefix
from typing import Any

import pandas as pd

from evdist.description.traits import Column
from evdist.description.wording import column_title, plain

# The parts of a name, so that it fits on a map. Clusters that would share one get a part more.
NAME_KEYWORDS, NAME_TRAITS = 3, 2
# A mean this many standard deviations from the usual is "very" high or low: Sawilowsky's "huge".
LARGE_EFFECT = 2
# Two words are forms of one, as "charge" and "charged" are, if they share this many first letters
# and neither has more than three others. Shorter starts, such as "car", join unlike words.
STEM_LETTERS, ENDING_LETTERS = 4, 3
# A unit or a remark, such as that of "Length (mm)", which a short name can do without.
_BRACKETS_AT_END = re.compile(r"(?<=\S) \([^()]*\)$")


def name_clusters(
    frame: Sequence[Any], columns: Sequence[Column], traits: pd.DataFrame, keywords: pd.DataFrame
) -> list[str]:
    """Distinct names, from a cluster's keywords if it has any, and else from its traits.

    A name ends in a question mark if none of its keywords is significant.
    """
    titles = _drop_brackets([column_title(own.name) for own in columns])
    values = {
        own.name: _drop_brackets([plain(value) for value in own.categories]) for own in columns
    }
    by_traits, by_words = defaultdict(list), defaultdict(list)
    for at, column, category, inside, _, effect in traits.itertuples():
        if pd.isna(category) or inside > 0.5:  # a category must hold for most of the cluster
            value = None if pd.isna(category) else values[column][plain(category)]
            by_traits[at].append(_trait_phrase(titles[column_title(column)], value, inside, effect))
    for at, keyword in zip(keywords["cluster"], keywords["keyword"], strict=True):
        by_words[at].append(keyword)

    choices = []
    for at in range(len(frame)):
        if by_words[at]:
            choices.append((_without_repeats(by_words[at]), NAME_KEYWORDS))
        else:
            choices.append((by_traits[at], NAME_TRAITS))
    uses = Counter(frozenset(parts[:count]) for parts, count in choices)
    names = [
        ", ".join(parts[: count + (uses[frozenset(parts[:count])] > 1)]) for parts, count in choices
    ]
    for at in set(keywords["cluster"]) - set(keywords["cluster"][keywords["significant"]]):
        names[at] += "?"
    repeats = Counter(names)
    return [
        f"cluster {plain(own)}" if not name else name + f" ({plain(own)})" * (repeats[name] > 1)
        for name, own in zip(names, frame, strict=True)
    ]


def _drop_brackets(texts: Sequence[str]) -> dict[str, str]:
    """Map each text to itself without its closing brackets, unless those tell it from another."""
    short = {text: _BRACKETS_AT_END.sub("", text) for text in texts}
    uses = Counter(short.values())
    return {text: own if uses[own] == 1 else text for text, own in short.items()}


def _trait_phrase(title: str, value: str | None, inside: Any, effect: float) -> str:
    """``value`` is the category, or None for a quantity."""
    if value is None:
        words = {pd.Timestamp: ("early", "late"), pd.Timedelta: ("short", "long")}
        side = words.get(type(inside), ("low", "high"))[int(effect > 0)]
        return "very " * (abs(effect) >= LARGE_EFFECT) + f"{side} {title}"
    return {"True": title, "False": f"not {title}"}.get(value, f"{title} {value}")


def _without_repeats(keywords: Iterable[str]) -> list[str]:
    """Leave out the keywords that repeat an earlier word, and join pairs that overlap."""
    kept: list[list[str]] = []
    for words in map(str.split, keywords):
        earlier = [word for phrase in kept for word in phrase]
        new = [word for word in words if not any(_are_forms(word, own) for own in earlier)]
        if new == words:
            kept.append(words)
        elif new:
            for phrase in kept:
                if phrase[-1] == words[0]:
                    phrase.extend(new)
                elif phrase[0] == words[-1]:
                    phrase[:0] = new
    return [" ".join(phrase) for phrase in kept]


def _are_forms(first: str, second: str) -> bool:
    shared = len(commonprefix([first, second]))  # noqa: RUF071, as these are words and no paths
    ending = max(len(first), len(second)) - shared
    return first == second or (shared >= STEM_LETTERS and ending <= ENDING_LETTERS)
