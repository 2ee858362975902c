"""LinearEvidence: its cost beside the model's, and how well its doubt finds unknown queries."""

from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks import real_sets
from benchmarks.harness import compare, note, race
from evdist import LinearEvidence

TIMED_ROWS = 20_000
TRAINING_ROWS = 7500


def bench_speed():
    """The masses of 1,000 classes, against the model's probabilities."""
    generator = np.random.default_rng(0)
    for n_columns in (16, 384, 1536):
        for dtype in ("float32", "float64"):
            X, model = (
                generator.standard_normal((TIMED_ROWS, n_columns), dtype),
                LogisticRegression(),
            )
            model.coef_ = generator.standard_normal((1000, n_columns), dtype) / 2
            model.intercept_, model.classes_ = np.zeros(1000, dtype), np.arange(1000)
            calls = LinearEvidence(model).fit(X).predict_mass, model.predict_proba
            ours, theirs = race(*(partial(call, X) for call in calls))
            compare(f"{n_columns} columns, {dtype}", ours, "predict_proba", theirs, at_most=5)


def bench_out_of_scope():
    """The ROC area with which each score finds clinc's 1,200 queries that have no intent."""
    X, y = real_sets.labelled("clinc")
    known = np.random.default_rng(0).permutation(np.flatnonzero(y >= 0))
    train, test = known[:TRAINING_ROWS], np.append(known[-4500:], np.flatnonzero(y < 0))
    new, unknown = X[test], y[test] < 0
    for C in (1, 100):
        model = LinearEvidence(LogisticRegression(C=C, max_iter=300)).fit(X[train], y[train])
        note(f"C={C}", f"accuracy {model.score(new[~unknown], y[test][~unknown]):.3f}")
        masses = model.predict_mass(new)
        scores = {
            "1 − top probability": 1 - model.predict_proba(new).max(axis=1),
            "log_ignorance": model.log_ignorance(new),
            "weight_of_conflict": model.weight_of_conflict(new),
            "mass on the frame": masses.mass_of(...),
        }
        for name, score in scores.items():
            caught = np.mean(score[unknown] > np.quantile(score[~unknown], 0.95))
            area = roc_auc_score(unknown, score)
            note(f"  {name}", f"ROC area {area:.3f}, {caught:.0%} caught at 5% false alarms")
        acts = masses.decide(reject=0.3, novelty=0.32)
        for name, act in {"rejected": masses.REJECTED, "novel": masses.NOVEL}.items():
            outside, inside = np.mean(acts[unknown] == act), np.mean(acts[~unknown] == act)
            note(f"  {name}", f"{outside:.0%} of those, and {inside:.0%} of the others")
