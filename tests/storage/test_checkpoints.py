import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from numpy.testing import assert_array_equal

import evdist
from evdist import ECM, EVCLUS, FCM, CredalPartition, EKNNClassifier, EKNNClus, Masses
from evdist.blocks.fingerprint import fingerprint
from evdist.intake.source import read_rows
from evdist.neighbors import neighbor_graph
from evdist.neighbors import nodes as base
from evdist.storage import checkpoints
from tests import fits
from tests.fits import ITERATIVE, X, Y, answer, fit
from tests.helpers import chunkings

pytestmark = pytest.mark.filterwarnings(fits.UNCONVERGED)


@pytest.mark.parametrize("name", ITERATIVE)
def test_other_data_is_refused_and_the_checkpoint_stays(name, steps, tmp_path):
    steps.of(lambda: fit(name, checkpoint=tmp_path), stop=1)
    before = sorted(tmp_path.rglob("*"))
    for key, given_value in fits.FITS[name][2].items():
        other = given_value.copy()
        other[700] = other[701] if key in ("X", "partners") else 1 + (other[700] == 1)
        with pytest.raises(ValueError, match=f"its {key.replace('partners', 'X')} differs"):
            fit(name, checkpoint=tmp_path, **{key: other})
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (ECM(4, init=X[:3], alpha=2), "n_clusters=3, and this fit has n_clusters=4"),
        (ECM(3, init=X[1:4], alpha=2), "init=<values"),
        (ECM(3, init=X[:3], alpha=2, random_state=1), "random_state=None"),
        (FCM(3), "estimator=ECM, and this fit has estimator=FCM"),
    ],
)
def test_other_parameters_are_refused(other, cause, tmp_path):
    ECM(3, init=X[:3], alpha=2).fit(X, checkpoint=tmp_path)
    with pytest.raises(ValueError, match=cause):
        other.fit(X, checkpoint=tmp_path)
    ECM(np.int64(3), init=X[:3].tolist(), alpha=2.0, verbose=False).fit(X, checkpoint=tmp_path)


def test_a_fit_without_a_seed_keeps_the_one_it_drew(steps, tmp_path):
    def attempt():
        return fit("ENNClassifier", model=model, checkpoint=tmp_path)

    model = fits.estimator("ENNClassifier", random_state=np.random.RandomState(0))
    steps.of(attempt, stop=3)
    assert_array_equal(answer(steps.of(attempt)[0]), answer(fit("ENNClassifier")))


def test_the_graph_is_not_built_again_and_keeps_the_index(monkeypatch, tmp_path):
    table = pd.DataFrame(X, pd.Index(np.arange(len(X)) * 3, name="id"), ["a", "b"])
    model = EKNNClus(sample_size=300, n_init=1, random_state=0)
    expected = model.fit(table, checkpoint=tmp_path).partition_.to_frame()
    monkeypatch.setattr(base, "build_graph", lambda *_: pytest.fail("The graph was built again."))
    pd.testing.assert_frame_equal(
        model.fit(table, checkpoint=tmp_path).partition_.to_frame(), expected
    )
    assert_array_equal(model.predict(table), expected["label"])


def unshared(a, b):
    return len(set(a) ^ set(b))


def test_every_kind_of_input_is_recognised(tmp_path):
    words = ["table", "cable", "fable", "string", "spring", "strong"]
    sets, near = [set(word) for word in words], X[:60]
    sparse = scipy.sparse.random_array((60, 60), density=0.5, rng=0)
    start = CredalPartition.from_labels(Y[:60])
    soft = [Masses.bayesian(sure * np.eye(3)[Y[:60]] + (1 - sure) / 3) for sure in (0.9, 0.8)]
    cases = [
        (EVCLUS(2, metric=unshared), [words], [[*words[:-1], "sprung"]]),
        (EVCLUS(2, metric=unshared), [sets], [sets[::-1]]),
        (EVCLUS(2, metric="precomputed", max_iter=3), [sparse], [2 * sparse]),
        (EVCLUS(3, init=start, focal_sets="informative"), [near], [near[::-1]]),
        (EKNNClus(), [neighbor_graph(near, 9)], [neighbor_graph(2 * near, 9)]),
        (EKNNClassifier(gamma=1), [near, soft[0]], [near, soft[1]]),
    ]
    for number, (model, same, other) in enumerate(cases):
        first = model.fit(*same, checkpoint=tmp_path / str(number)).convergence_
        assert_array_equal(model.fit(*same, checkpoint=tmp_path / str(number)).convergence_, first)
        with pytest.raises(ValueError, match="other data"):
            model.fit(*other, checkpoint=tmp_path / str(number))
    with pytest.raises(ValueError, match="its metric differs"):
        EVCLUS(2, metric=lambda a, b: unshared(a, b) ** 2).fit(words, checkpoint=tmp_path / "0")


@given(chunkings(40))
def test_a_fingerprint_depends_on_values_and_places_alone(lengths):
    def of(rows):
        return fingerprint(read_rows(rows, "X").blocks)

    rows = X[:40]
    assert of(da.from_array(rows, (lengths, 1))) == of(pd.DataFrame(rows)) == of(rows)
    others = [rows, rows[::-1], rows[:, ::-1], rows.reshape(20, 4), -rows, 0 * rows, 0 * rows[1:]]
    assert len(set(map(of, others))) == len(others)


def test_a_step_that_was_half_written_is_done_again(steps, tmp_path):
    steps.of(lambda: fit("ECM", checkpoint=tmp_path), stop=1)
    steps.of(lambda: fit("ECM", checkpoint=tmp_path), stop=1)
    (tmp_path / "passes-2" / "zarr.json").unlink()
    assert_array_equal(answer(fit("ECM", checkpoint=tmp_path)), answer(fit("ECM")))


def test_only_the_last_step_of_a_loop_is_kept(monkeypatch, tmp_path):
    monkeypatch.setattr(checkpoints, "RESPITE", 0)
    n_iter = fit("ECM", checkpoint=tmp_path).n_iter_
    assert {path.name for path in tmp_path.iterdir()} == {"fit-0", "start-0", f"passes-{n_iter}"}


def test_bad_input_leaves_the_folder_free(tmp_path):
    with pytest.raises(ValueError, match="NaN"):
        fit("ECM", X=np.where(X > 8, np.nan, X), checkpoint=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("file", ["notes.txt", "zarr.json", "passes-1/notes.txt"])
def test_a_folder_with_other_files_is_refused(file, tmp_path):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("mine")
    with pytest.raises(ValueError, match=f"holds {file}, which is no part of a checkpoint"):
        fit("ECM", checkpoint=tmp_path)
    assert (tmp_path / file).read_text() == "mine"


def test_a_folder_of_saves_and_a_damaged_checkpoint_are_named(tmp_path):
    model = fit("ECM", checkpoint=tmp_path / "own")
    (tmp_path / "own" / "fit-0" / ".nfs00a1").touch()
    assert fit("ECM", checkpoint=tmp_path / "own").criterion_ == model.criterion_
    (tmp_path / "own" / "start-0" / "zarr.json").write_text("")
    with pytest.raises(ValueError, match=r"start-0/zarr.json is damaged.* write it. To start"):
        fit("ECM", checkpoint=tmp_path / "own")
    evdist.save(model, tmp_path / "runs" / "fit-1")
    with pytest.raises(ValueError, match="not a checkpoint"):
        fit("ECM", checkpoint=tmp_path / "runs")
    with pytest.raises(ValueError, match="path is empty"):
        fit("ECM", checkpoint="")
    with pytest.raises(TypeError, match="a path or a URL; got True"):
        fit("ECM", checkpoint=True)
