import hashlib
import io
import json

import numpy as np
import pytest
import scipy.sparse
from sklearn.linear_model import Ridge

from dml.engine.checkpoint import records
from dml.engine.checkpoint.records import is_intact
from dml.linear_model._logistic.log_loss import Structure
from dml.tree._grow.tree_nodes import NodeHistograms


def written(value):
    records.write(file := io.BytesIO(), value, "a")
    return file.getvalue()


def read(stored, name="a", reader=records.read):
    return reader(io.BytesIO(stored), len(stored), name)


def test_values_come_back_as_they_were():
    table = np.array([(1, 2.5)], [("row", "u1"), ("target", "f8")])
    plain = {
        (0, 1): [None, True, 2**70, -0.1, "é", range(3)],
        2: frozenset({(1, 2)}),
        3: next(iter(Structure)),
    }
    arrays = [np.arange(6.0).reshape(2, 3).T, np.zeros((0, 3)), np.array(4), np.arange(9)[::2], table]
    sparse, record = scipy.sparse.csc_array(np.eye(3)), NodeHistograms(np.float32(1), np.dtype("i2"))
    back = read(written((plain, arrays, sparse, record)))
    assert repr(back[:2]) == repr((plain, arrays))
    assert back[1][0].flags.f_contiguous
    assert back[2].format == "csc"
    assert not (back[2] != sparse).nnz
    assert repr(back[3]) == repr(record)


def test_every_cut_and_every_changed_byte_is_found():
    stored = written({"sums": np.arange(3.0)})
    assert read(stored, reader=is_intact)
    cut = [stored[:length] for length in range(len(stored))]
    flipped = [stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :] for at in range(len(stored))]
    for damaged, name in [*((one, "a") for one in cut + flipped), (stored, "b")]:
        assert not read(damaged, name, is_intact)
        with pytest.raises(ValueError, match="damaged"):
            read(damaged, name)


@pytest.mark.parametrize("value", [len, Ridge(), np.array([len]), ValueError()])
def test_code_and_foreign_objects_are_not_stored(value):
    with pytest.raises(TypeError, match="not data"):
        written([value])


@pytest.mark.parametrize(
    "tag",
    ["builtins.print", "dml.storage.scratch.folder.ScratchFolder", "dml.tree._grow.tree_nodes.ScratchFolder"],
)
def test_a_record_with_a_true_checksum_still_builds_nothing_but_data(tag):
    tree = json.dumps([{"type": "object", "class": tag, "content": None}, 0]).encode()
    np.save(file := io.BytesIO(), np.frombuffer(tree, np.uint8))
    body = file.getvalue()
    with pytest.raises(ValueError, match=f"names {tag}"):
        read(body + hashlib.sha256(b"a" + body).digest())
