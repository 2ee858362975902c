"""A table of posts to report on, and a reader of what a report holds."""

import json
import re

import numpy as np
import pandas as pd

HOSTILE = "</script><b>bold</b><!--<img src=x onerror=alert(1)> &amp; $title \"'"
TOPICS = ["apple pear plum", "piano violin flute", "tiger zebra otter", "paris rome café"]


def make_posts(n_rows=600):
    """Four topics in two pairs, with some rows between two of them and some far from all."""
    rng = np.random.default_rng(0)
    topic = np.arange(n_rows) % 4
    points = np.array([[0, 0], [6, 0], [0, 30], [6, 30]])[topic] + rng.normal(size=(n_rows, 2))
    points[:3] = [[-25, 15], [32, 15], [3, 55]]
    texts = [
        f"{' '.join(rng.permutation(TOPICS[own].split()))} n{row}x" for row, own in enumerate(topic)
    ]
    texts[0] = HOSTILE
    secrets = [f"confidential{own} remark hush{row}" for row, own in enumerate(topic)]
    return pd.DataFrame({"text": texts, "secret": secrets, "x": points[:, 0], "y": points[:, 1]})


def contents_of(html):
    return json.loads(re.search(r'id="contents"[^>]*>(.*?)</script>', html, re.DOTALL)[1])


def cells_of(contents):
    """The page's rows, by their numbers in the table."""
    columns = dict(zip(contents["columns"], contents["cells"], strict=True))
    return pd.DataFrame(columns, contents["numbers"])
