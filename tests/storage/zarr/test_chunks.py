"""Absent and damaged chunks."""

import shutil

import dask
import numcodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from zarr import codecs
from zarr.storage import LocalStore, WrapperStore

import dml
from dml.storage.source import Reading
from tests.storage.reading import read
from tests.support import to_zarr

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

VALUES = np.arange(1, 81).reshape(8, 10)
LAYOUTS = {
    "v2": {"chunks": (4, 5), "zarr_format": 2},
    "v3": {"chunks": (4, 5)},
    "inside a shard": {"chunks": (4, 5), "shards": (8, 10)},
    "a whole shard": {"chunks": (4, 5), "shards": (4, 5)},
    "inside a compressed shard": {"chunks": (8, 10), "serializer": codecs.ShardingCodec(chunk_shape=(4, 5))},
}


@pytest.fixture(params=["files", "store"])
def opened(request):
    def open_through_store(path, **options):
        return dml.open(WrapperStore(LocalStore(path, read_only=True)), **options)

    return dml.open if request.param == "files" else open_through_store


def with_gap(path, dtype, fill=0, layout="v3", **options):
    """A store whose writer skipped the chunk at (1, 0), and the values that Zarr reads from it."""
    values = VALUES.astype(dtype)
    values[4:, :5] = fill
    to_zarr(path, values, fill_value=fill, config={"write_empty_chunks": False}, **LAYOUTS[layout], **options)
    return values


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_float_matrix_with_an_absent_chunk_is_refused_unless_asked(tmp_path, opened, layout):
    values = with_gap(tmp_path, "f4", layout=layout)
    with pytest.raises(
        FileNotFoundError, match=rf'Chunk .*\d.* of {tmp_path} is absent.*absent_chunks="fill"'
    ):
        read(opened(tmp_path))
    reading = Reading()
    assert_array_equal(read(opened(tmp_path, absent_chunks="fill"), reading), values)
    assert reading.absent_chunks == 1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_complete_store_with_some_fill_values_passes_the_strict_rule(tmp_path, layout):
    values = VALUES[:7, :4] % 3.0
    assert_array_equal(
        read(dml.open(to_zarr(tmp_path, values, **LAYOUTS[layout]), absent_chunks="raise")), values
    )


@pytest.mark.parametrize(("dtype", "fill"), [("i1", 0), ("u2", 7), ("?", False), ("f8", -1.0)])
def test_every_type_is_asked_about(tmp_path, dtype, fill):
    values = with_gap(tmp_path, dtype, fill)
    with pytest.raises(FileNotFoundError, match=f"c/1/0 .* incomplete, or .* only the fill value, {fill},"):
        read(dml.open(tmp_path))
    with dask.config.set({"dml.absent-chunks": "fill"}):
        assert_array_equal(read(dml.open(tmp_path)), values)
        with pytest.raises(FileNotFoundError, match="c/1/0"):
            read(dml.open(tmp_path, absent_chunks="raise"))


def test_nan_is_missing(tmp_path):
    values, reading = with_gap(tmp_path, "f4", np.nan), Reading()
    assert_array_equal(read(dml.open(tmp_path), reading), values)
    assert reading.absent_chunks == 1
    with dask.config.set({"dml.absent-chunks": "raise"}), pytest.raises(FileNotFoundError, match="c/1/0"):
        read(dml.open(tmp_path))


@pytest.mark.parametrize("declared", [False, True])
def test_a_fill_value_that_means_missing_is_missing(tmp_path, declared):
    values = with_gap(tmp_path, "f4", 1e20, attributes={"missing_value": 1e20} if declared else {})
    values[4:, :5] = np.nan
    assert_array_equal(read(dml.open(tmp_path, missing_value=None if declared else 1e20)), values)


def test_the_setting_does_not_fill_what_dml_wrote(tmp_path):
    values = with_gap(tmp_path, "i2", attributes={"dml": {"format": 1}})
    with dask.config.set({"dml.absent-chunks": "fill"}), pytest.raises(FileNotFoundError, match="was lost"):
        read(dml.open(tmp_path))
    assert_array_equal(read(dml.open(tmp_path, absent_chunks="fill")), values)


@pytest.mark.parametrize("layout", ["v2", "inside a shard"])
def test_a_store_deleted_after_opening_does_not_read_as_fill(tmp_path, opened, layout):
    matrix = opened(to_zarr(tmp_path / "x", VALUES, **LAYOUTS[layout]), absent_chunks="fill")
    shutil.rmtree(tmp_path / "x")
    with pytest.raises(FileNotFoundError, match="is gone"):
        read(matrix)
    assert not (tmp_path / "x").exists()


STORED_FORMS = {
    "raw": {"compressors": None},
    "zstd": {},
    "blosc": {"compressors": codecs.BloscCodec()},
    "gzip": {"compressors": codecs.GzipCodec()},
    "lz4": {"zarr_format": 2, "compressors": numcodecs.LZ4()},
    "filtered": {"zarr_format": 2, "compressors": numcodecs.Blosc(), "filters": [numcodecs.Delta("i8")]},
    "shard": {"shards": (8, 10)},
    "shard, index first": {"shards": {"shape": (8, 10), "index_location": "start"}, "compressors": None},
}


@pytest.mark.parametrize("form", STORED_FORMS)
def test_a_short_empty_or_foreign_chunk_is_named(tmp_path, opened, form):
    options = STORED_FORMS[form]
    key = "0.0" if "zarr_format" in options else "c/0/0"
    path = to_zarr(tmp_path / "x", VALUES, (4, 5), **options)
    whole = (path / key).read_bytes()
    smaller = (to_zarr(tmp_path / "y", VALUES, (2, 5), **options) / key).read_bytes()
    for damaged in (b"", whole[:3], whole[:-1], smaller):
        (path / key).write_bytes(damaged)
        with pytest.raises(OSError, match=f"{key} of {path} is damaged"):
            read(opened(path))


@pytest.mark.parametrize("compressors", [[], [codecs.ZstdCodec()]])
def test_a_flipped_bit_fails_the_checksum(tmp_path, opened, compressors):
    to_zarr(tmp_path, VALUES, (4, 5), compressors=[*compressors, codecs.Crc32cCodec()])
    data = bytearray((tmp_path / "c/1/1").read_bytes())
    data[-8] ^= 1
    (tmp_path / "c/1/1").write_bytes(data)
    with pytest.raises(OSError, match=r"c/1/1 .* checksum"):
        read(opened(tmp_path))
