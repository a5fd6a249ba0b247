import tracemalloc

import numcodecs
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from zarr import codecs
from zarr.codecs import numcodecs as wrapped
from zarr.storage import LocalStore, WrapperStore

import dml
from dml.storage.source import Reading
from tests.storage.reading import read, tiles_of
from tests.support import counted, to_zarr

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

DTYPES = ["?", "i1", "u1", "<i2", ">u2", ">i4", "<u4", "<i8", "<u8", "<f2", "<f4", ">f4", "<f8", ">f8"]
V2_NAMES = ["zstd", "blosc", "lz4", "gzip", "zlib", "bz2", "lzma"]
V2_COMPRESSORS = [None, *(numcodecs.get_codec({"id": name}) for name in V2_NAMES)]
VALUES = np.arange(1, 121, dtype="f4").reshape(12, 10)


@st.composite
def layouts(draw):
    shape = draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    chunks = [draw(st.sampled_from([1, 2, 3, 6] if len(shape) < 3 else [1, 3, 6])) for _ in shape]
    dtype = np.dtype(draw(st.sampled_from(DTYPES)))
    options = {"shape": shape, "chunks": chunks, "dtype": dtype}
    if draw(st.booleans()):
        options["zarr_format"] = 2
        options["order"] = draw(st.sampled_from("CF"))
        options["compressors"] = draw(st.sampled_from(V2_COMPRESSORS))
        options["filters"] = draw(st.sampled_from([None, None, [numcodecs.Shuffle(dtype.itemsize)]]))
    else:
        compressors = [codecs.ZstdCodec(), codecs.BloscCodec(), codecs.GzipCodec(), wrapped.LZ4()]
        options["compressors"] = draw(st.lists(st.sampled_from(compressors), max_size=2))
        options["compressors"] += [codecs.Crc32cCodec()] * draw(st.booleans())
        options["serializer"] = codecs.BytesCodec(endian=draw(st.sampled_from(["little", "big"])))
        if draw(st.booleans()):
            options["filters"] = [codecs.TransposeCodec(order=draw(st.permutations(range(len(shape)))))]
        if draw(st.booleans()):
            options["shards"] = {
                "shape": tuple(step * draw(st.integers(1, 3)) for step in chunks),
                "index_location": draw(st.sampled_from(["start", "end"])),
            }
    name = "v2" if "order" in options else draw(st.sampled_from(["v2", "default"]))
    options["chunk_key_encoding"] = {"name": name, "separator": draw(st.sampled_from("./"))}
    return options, draw(st.integers(0, len(shape) - 1))


@settings(max_examples=70)
@given(layouts())
def test_files_and_stores_give_what_zarr_reads(tmp_path_factory, layout):
    options, rows = layout
    path = tmp_path_factory.mktemp("layout")
    array = zarr.create_array(path, **options)
    values = np.random.default_rng(0).integers(0, 100, array.shape).astype(array.dtype)
    values[:2] = 0
    array[...] = values
    expected = np.moveaxis(zarr.open_array(path)[...], rows, 0).reshape(array.shape[rows], -1)
    for source in (path, WrapperStore(LocalStore(path, read_only=True))):
        matrix = dml.open(source, rows=rows, absent_chunks="fill")
        assert matrix.dtype == array.dtype.newbyteorder("=")
        assert matrix.source.stored_ndim == array.ndim
        assert_array_equal(read(matrix), expected)


@pytest.mark.parametrize(
    "compressors", [None, codecs.ZstdCodec(), [codecs.BloscCodec(), codecs.Crc32cCodec()]]
)
@pytest.mark.parametrize("shards", [None, (12, 10)])
def test_plain_local_chunks_bypass_zarr_and_reuse_buffers(tmp_path, monkeypatch, compressors, shards):
    source = dml.open(to_zarr(tmp_path, VALUES, (6, 5), compressors=compressors, shards=shards)).source
    monkeypatch.delattr(LocalStore, "get")
    monkeypatch.delattr(zarr.Array, "from_dict")
    reading = Reading()
    first = source.load([(0, 0), (0, 1)], reading)
    assert_array_equal(np.hstack(first), VALUES[:6])
    second = source.load([(1, 0), (1, 1)], reading)
    assert_array_equal(np.hstack(second), VALUES[6:])
    assert np.shares_memory(first[1], second[1])


def test_a_wrapper_store_gets_each_chunk_once(tmp_path):
    array, reads = counted(to_zarr(tmp_path, VALUES, (4, 5)))
    matrix = dml.open(array)
    assert not reads
    matrix.source.load(tiles_of(matrix.source), Reading())
    assert list(reads.values()) == [1] * 6


def test_a_tile_of_a_shard_reads_only_its_own_bytes(tmp_path):
    sizes = []

    class Measuring(LocalStore):
        async def get(self, *arguments, **options):
            data = await super().get(*arguments, **options)
            sizes.append(len(data or b""))
            return data

    to_zarr(tmp_path, VALUES, (2, 10), shards=(12, 10), compressors=None)
    source = dml.open(Measuring(tmp_path, read_only=True)).source
    sizes.clear()
    assert_array_equal(np.vstack(source.load([(2, 0), (3, 0)], Reading())), VALUES[4:8])
    index_bytes = 6 * 16 + 4
    assert sizes == [index_bytes, VALUES[4:8].nbytes]


def test_slivers_at_the_edge_do_not_each_take_a_chunk_of_memory(tmp_path):
    values = np.arange(2000.0).reshape(1000, 2)
    source = dml.open(to_zarr(tmp_path, values, (50, 5000))).source
    tracemalloc.start()
    tiles = source.load(tiles_of(source), Reading())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_array_equal(np.vstack(tiles), values)
    assert peak < values.nbytes + source.load_overhead == values.nbytes + 2 * 50 * 5000 * 8


def test_leading_dimensions_of_one_position_do_not_stop_columns_from_being_cut(tmp_path):
    values = np.arange(96).reshape(4, 1, 6, 4)
    source = dml.open(to_zarr(tmp_path, values, (4, 1, 2, 2))).source
    assert source.edges[1].tolist() == [0, 8, 16, 24]


def test_a_zstd_stream_that_declares_no_size(tmp_path):
    values = np.arange(12, dtype="u1").reshape(3, 4)
    to_zarr(tmp_path, values * 0, (3, 4))
    raw_last_block = (values.size << 3 | 1).to_bytes(3, "little")
    (tmp_path / "c/0/0").write_bytes(b"\x28\xb5\x2f\xfd\x00\x00" + raw_last_block + values.tobytes())
    assert_array_equal(read(dml.open(tmp_path)), values)


def test_a_newer_format_is_refused(tmp_path):
    to_zarr(tmp_path / "array", VALUES, (4, 5), attributes={"dml": {"format": 2}})
    zarr.create_group(tmp_path / "group", attributes={"dml": {"format": 2}})
    for name in ("array", "group"):
        with pytest.raises(ValueError, match=r"format 2 by a newer dml.*Upgrade"):
            dml.open(tmp_path / name)


@pytest.mark.filterwarnings("ignore")
def test_stores_of_other_writers(test_data):
    root = test_data / "zarr"
    folders = {file.parent for name in (".zarray", "zarr.json") for file in root.rglob(name)}
    nodes = {folder: zarr.open(folder, mode="r") for folder in folders if folder.name not in ("obs", "var")}
    arrays = {folder: node for folder, node in nodes.items() if isinstance(node, zarr.Array)}
    assert len(arrays) >= 15
    for folder, array in arrays.items():
        values = read(dml.open(folder, absent_chunks="fill"))
        assert_array_equal(values, array[...].reshape(array.shape[0], -1), err_msg=str(folder))
        if "zarrs" in folder.parts or "sharding_index_location" in folder.parts:
            assert_array_equal(values.ravel(), np.arange(values.size))
    assert dml.open(root / "scanpy/10x-10k-subset.zarr").shape == (10_000, 1_000)
    archive = root / "anndata/v0.7.8-adata.zarr.zip"
    with zarr.storage.ZipStore(archive, mode="r") as store:
        for member in (
            "layers/array",
            "obsm/array",
            "obsp/array",
            "raw/varm/array",
            "varm/array",
            "varp/array",
        ):
            assert_array_equal(
                read(dml.open(archive, array=member)), zarr.open_array(store, path=member, mode="r")
            )
    with pytest.raises(FileNotFoundError, match=r"no member 'X'.*no numeric array"):
        dml.open(root / "anndata/v0.11.4-adata.zarr.zip")
