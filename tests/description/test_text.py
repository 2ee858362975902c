import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import CountVectorizer

from benchmarks.harness import SHARED_DATA
from evdist import CredalPartition, describe
from evdist.description import keywords

TOPICS = [["visual studio", "debugger"], ["haskell", "monads"], ["excel", "macro"]]


def corpus(topics=TOPICS, n=900, filler=("the", "how", "is", "my", "with")):
    """Nine texts in ten have their topic's first term, and half have its second."""
    draws, labels, texts = np.random.default_rng(0), np.arange(n) % len(topics), []
    for row, label in enumerate(labels):
        own = np.array(topics[label])[draws.random(2) < [0.9, 0.5]]
        texts.append(" ".join(draws.permutation([*own, *draws.choice(filler, 4), f"w{row}"])))
    return CredalPartition.from_labels(labels), pd.DataFrame({"text": texts}, np.arange(n) * 2)


PARTITION, POSTS = corpus()


def first_keywords(found, count=2):
    return [own["keyword"][:count].tolist() for _, own in found.keywords.groupby("cluster")]


def test_shares_are_those_of_scikit_learn_over_all_texts(monkeypatch):
    monkeypatch.setattr(keywords, "CLUSTER_TEXTS", (40, 40))
    monkeypatch.setattr(keywords, "SLICE_TEXTS", 200)
    found = describe(PARTITION, POSTS)
    assert first_keywords(found) == TOPICS
    assert all(map(str.startswith, found.names, map(", ".join, TOPICS)))
    counter = CountVectorizer(ngram_range=(1, 2), binary=True)
    held = pd.DataFrame(counter.fit_transform(POSTS["text"]).toarray())
    columns = found.keywords["keyword"].map(counter.vocabulary_)
    inside = held.groupby(PARTITION.labels()).mean().to_numpy()[found.keywords.index, columns]
    assert_allclose(found.keywords["inside"], inside)
    assert_allclose(found.keywords["overall"], held.mean()[columns])


def test_a_name_of_chance_words_alone_is_marked():
    words = np.random.default_rng(0).integers(50, size=(300, 6))
    texts = [" ".join(f"word{k}" for k in own) for own in words]
    texts[::3] = [f"{text} piano" for text in texts[::3]]
    found = describe(CredalPartition.from_labels([0, 1, 2] * 100), texts)
    assert found.names[0] == "piano"
    assert found.names.str.endswith("?").tolist() == [False, True, True]
    assert repr(found).count("keywords, which may be chance: ") == 2


def test_words_that_are_chance_stay_out_of_names():
    assert describe(PARTITION, POSTS).names.tolist() == list(map(", ".join, TOPICS))


def test_typical_texts_are_distinct_rows_that_hold_the_keywords():
    doubled = pd.concat([POSTS, POSTS.set_axis(POSTS.index + 1)])
    found = describe(CredalPartition.from_labels(np.tile(PARTITION.labels(), 2)), doubled)
    assert found.texts.nunique() == 9
    for (cluster, row), text in found.texts.items():
        assert text == POSTS["text"][row]
        assert all(term in text for term in TOPICS[cluster])
        assert text in repr(found)


def test_results_depend_on_neither_chunks_nor_workers(client):
    partition, posts = corpus(n=2400)  # so that only some texts are sampled
    here = describe(partition, posts)
    lazy = dd.from_pandas(posts, 20)
    there = describe(partition, dd.concat([lazy[lazy["text"] == ""], lazy]))
    pd.testing.assert_frame_equal(there.keywords, here.keywords, check_dtype=False)
    assert there.texts.to_dict() == here.texts.to_dict()


@pytest.mark.parametrize(
    ("topics", "filler"),
    [
        ([["кошка", "мяу"], ["собака", "лай"]], ["и", "это", "на"]),
        ([["बिल्ली", "दूध"], ["कुत्ता", "हड्डी"]], ["और", "यह", "है"]),
        ([["고양이", "물"], ["강아지", "산책"]], ["그리고", "이것은"]),
        ([["c++", "don't"], ["c#", "größe"]], ["(der)", "die,", "https://a.example/b"]),
    ],
    ids=["Russian", "Hindi", "Korean", "signs"],
)
def test_any_language_with_spaces(topics, filler):
    assert first_keywords(describe(*corpus(topics, 300, filler))) == topics


def test_case_punctuation_and_holes_change_nothing():
    texts = POSTS["text"].str.title().str.replace("l S", "l-S").str.replace("Excel", "“EXCEL’s”?")
    texts = texts.astype(object)
    texts.iloc[:4] = None, 7, "\ud800", ""
    assert first_keywords(describe(PARTITION, texts, text="text")) == TOPICS


@pytest.mark.parametrize("form", [list, pd.Series, pl.Series, pl.DataFrame])
def test_texts_need_no_table(form):
    assert first_keywords(describe(PARTITION, form(POSTS["text"].tolist()))) == TOPICS


def test_columns_of_text_are_read_together_or_as_chosen():
    table = POSTS.assign(tag=np.array(["ide", "lazy", "sheet"])[PARTITION.labels()])
    assert describe(PARTITION, table, text="tag").names.tolist() == ["ide", "lazy", "sheet"]
    assert describe(PARTITION, table, text=["text", "tag"]).names[1] == "lazy, haskell, monads"
    assert describe(PARTITION, table, text=[]).names[1] == "tag lazy"
    with pytest.raises(ValueError, match="text names the column 'body'"):
        describe(PARTITION, table, text="body")


def test_outliers_give_no_keywords():
    labels = np.where(PARTITION.labels() == 2, -1, PARTITION.labels())
    found = describe(CredalPartition.from_labels(labels), POSTS)
    assert first_keywords(found) == TOPICS[:2]
    assert "excel" not in set(found.keywords["keyword"])


@pytest.mark.parametrize("texts", [[None] * 4, ["?!"] * 4, ["a b", "c d", "e f", "g h"]])
@pytest.mark.parametrize("labels", [[0, 0, 0, 0], [0, 0, 1, 1]])
def test_nothing_to_say_is_no_error(texts, labels):
    found = describe(CredalPartition.from_labels(labels), pd.DataFrame({"a": texts}), text="a")
    assert found.names[0] == "cluster 0"
    assert repr(found).startswith("Cluster 0: ")


def test_texts_stay_text():
    found = describe(PARTITION.with_names({0: "<img>\x1b"}), POSTS + " <img src=x>$a$\x1b[2J")
    assert "&lt;img src=x" in found._repr_html_()
    assert "<img" not in found._repr_html_()
    assert "\x1b" not in repr(found)


def test_what_is_held_does_not_follow_the_vocabulary(monkeypatch):
    held, choose = [], keywords.choose_candidates

    def record(texts, *more):
        found = choose(texts, *more)
        held.extend([texts.nbytes, len(found.vocabulary)])
        return found

    monkeypatch.setattr(keywords, "choose_candidates", record)
    monkeypatch.setattr(keywords, "SAMPLE_BYTES", 20_000)
    rows = range(4000)  # with 40,000 words, each in two texts of one cluster
    texts = [
        f"topic{row // 2000}: " + ", ".join(f"w{row // 2}x{k}" for k in range(20)) for row in rows
    ]
    found = describe(CredalPartition.from_labels(np.array(rows) // 2000), texts)
    assert found.names.tolist() == ["topic0", "topic1"]
    assert held[0] < 30_000
    assert held[1] <= 60


@pytest.mark.skipif(not SHARED_DATA.exists(), reason="the real sets are absent")
def test_the_tags_of_stackoverflow_are_its_keywords():
    from benchmarks.bench_tables import TAGS

    table = pd.read_parquet(SHARED_DATA / "stackoverflow_text.parquet")
    found = describe(CredalPartition.from_labels(table["label"]), table["text"])
    assert len(set(TAGS) & set(found.keywords.groupby("cluster").head(3)["keyword"])) >= 18


def test_a_greek_word_in_capitals_is_the_same_keyword():
    texts = ["ΣΕΙΣΜΌΣ", "σεισμός", "ΦΊΛΟΣ", "φίλος"] * 20
    found = describe(CredalPartition.from_labels([0, 0, 1, 1] * 20), texts, text="text").keywords
    assert found["keyword"].tolist() == ["σεισμός", "φίλος"]
    assert found["inside"].tolist() == [1, 1]


@pytest.mark.parametrize("container", [list, tuple, np.array])
def test_a_sequence_of_texts_may_start_with_a_hole(container):
    texts = [None, *(f"{['piano', 'tiger'][row % 2]} n{row}x" for row in range(1, 120))]
    found = describe(CredalPartition.from_labels([0, 1] * 60), container(texts))
    assert found.names.tolist() == ["piano", "tiger"]
