"""Object stores, on a server of the test's own."""

import dask.array as da
import pandas as pd
import pytest
import zarr
from botocore.exceptions import ClientError
from distributed import Client
from s3fs.errors import translate_boto_error

import evdist
from evdist.blocks.folder import Folder
from evdist.cli import main
from tests import fits
from tests.fits import X
from tests.helpers import Cluster


def test_a_mistyped_bucket_is_not_created(s3, tmp_path):
    frame = pd.DataFrame(X, index=[f"row {row}" for row in range(len(X))], columns=["a", "b"])
    frame.to_parquet(tmp_path / "in.parquet")
    model = fits.fit("ECM", X=frame)
    for job in (
        lambda: evdist.save(model, "s3://typo/model"),
        lambda: evdist.save(model.partition_, "s3://typo/partition"),
        lambda: fits.fit("ECM", checkpoint="s3://typo/checkpoint"),
        lambda: evdist.DensityClustering(store="s3://typo/grid").fit(da.from_array(X)),
    ):
        with pytest.raises(FileNotFoundError, match="typo"):
            job()
    assert main(["cluster", str(tmp_path / "in.parquet"), "s3://typo/out.csv"]) == 1
    assert s3.ls("") == []


def test_what_another_process_wrote_or_removed_is_seen(s3):
    s3.mkdir("bucket")
    evdist.save(fits.fit("ECM"), "s3://bucket/first")
    with pytest.raises(FileNotFoundError):
        evdist.load("s3://bucket/second")
    s3.copy("bucket/first/", "bucket/second/", recursive=True)
    assert evdist.load("s3://bucket/second").n_clusters == 3
    s3.rm("bucket/second", recursive=True)
    with pytest.raises(FileNotFoundError):
        evdist.load("s3://bucket/second")


def test_a_deleted_array_is_not_read_as_zeros(s3):
    s3.mkdir("bucket")
    zarr.create_array("s3://bucket/X.zarr", data=X, chunks=(500, 2))
    labels = fits.fit("ECM", X=da.from_zarr("s3://bucket/X.zarr")).labels_
    s3.rm("bucket/X.zarr", recursive=True)
    with pytest.raises(FileNotFoundError, match=r"bucket/X\.zarr was deleted"):
        labels.compute()


def test_a_worker_without_s3fs_is_named(s3, tmp_path):
    s3.mkdir("bucket")
    zarr.create_array("s3://bucket/X.zarr", data=X, chunks=(500, 2))
    (tmp_path / "s3fs.py").write_text("raise ModuleNotFoundError('No s3fs', name='s3fs')")
    partition = fits.fit("ECM", lazy=True).partition_
    with Cluster(tmp_path) as cluster, Client(cluster):
        cluster.add_workers(1)
        for job in (
            lambda: evdist.save(partition, "s3://bucket/partition"),
            lambda: fits.fit("ECM", X=da.from_zarr("s3://bucket/X.zarr")),
            lambda: fits.fit("EKNNClus", lazy=True, checkpoint="s3://bucket/checkpoint"),
        ):
            with pytest.raises(ImportError, match=r"worker tcp://\S+ lacks the package s3fs"):
                job()


def test_an_emptied_folder_that_the_store_still_shows_is_free(s3, monkeypatch):
    """As on SeaweedFS, after a fit that failed before its first step."""

    async def info(filesystem, path, *arguments, **options):
        if path.endswith("bucket/emptied"):
            return {"name": "bucket/emptied", "type": "directory", "size": 0, "Key": path}
        return await plain(filesystem, path, *arguments, **options)

    async def exists(filesystem, path):
        return path.endswith("bucket/emptied") or await plain_exists(filesystem, path)

    s3.mkdir("bucket")
    plain, plain_exists = type(s3)._info, type(s3)._exists
    monkeypatch.setattr(type(s3), "_info", info)
    monkeypatch.setattr(type(s3), "_exists", exists)
    folder = Folder.at("s3://bucket/emptied")
    assert folder.filesystem.find(folder.path) == ["bucket/emptied"]
    assert (folder.files(), folder.exists()) == ([], False)
    assert fits.fit("ECM", checkpoint=str(folder)).n_iter_
    assert folder.exists()


def test_a_folder_is_found_without_a_listing_of_all_its_files(s3, monkeypatch):
    s3.mkdir("bucket")
    s3.pipe({"bucket/posts/year=1/part.0": b"0", "bucket/posts/year=2/part.0": b"0"})
    assert Folder.at("s3://bucket/posts/year=1/part.0").exists()
    monkeypatch.delattr(Folder, "files")
    assert Folder.at("s3://bucket/posts").exists()
    assert Folder.at("s3://bucket").exists()
    assert not Folder.at("s3://bucket/post").exists()


def test_a_store_that_refuses_requests_is_named():
    def read(block):
        error = {"Code": "503", "Message": "Service Unavailable"}
        raise translate_boto_error(ClientError({"Error": error}, "HeadObject"))

    with pytest.raises(OSError, match=r"The S3 store refuses requests: .*503"):
        evdist.ECM(3).fit(da.from_array(X).map_blocks(read, meta=X[:0]))
