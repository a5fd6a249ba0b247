import json

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import dml
from tests.storage.reading import read

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")

VALUES = np.arange(1.0, 25).reshape(6, 4)


@pytest.fixture(params=[2, 3])
def group(request, tmp_path):
    group = zarr.create_group(tmp_path, zarr_format=request.param)
    group.create_array("layers/counts", data=VALUES)
    group.create_array("labels", data=np.arange(6))
    (tmp_path / "notes.txt").write_text("not a member")
    return group


def test_the_only_matrix_opens(group, tmp_path):
    assert_array_equal(read(dml.open(tmp_path)), VALUES)
    assert dml.open(tmp_path, array="labels").shape == (6, 1)


def test_several_matrices_are_listed(group, tmp_path):
    group.create_array("other", data=VALUES.T)
    with pytest.raises(ValueError, match=r"several arrays: layers/counts \(6, 4\), other \(4, 6\)"):
        dml.open(tmp_path)
    assert_array_equal(read(dml.open(group, array="other")), VALUES.T)
    with pytest.raises(FileNotFoundError, match=r"no member 'typo'.*layers/counts"):
        dml.open(tmp_path, array="typo")
    with pytest.raises(ValueError, match="is an array, not a group"):
        dml.open(tmp_path / "other", array="other")


def test_stale_or_broken_consolidated_metadata_is_not_used(group, tmp_path):
    zarr.consolidate_metadata(tmp_path)
    group.create_array("later", data=VALUES + 1)
    assert_array_equal(read(dml.open(tmp_path, array="later")), VALUES + 1)
    if group.metadata.zarr_format == 2:
        (tmp_path / ".zmetadata").write_text('{"metadata": {"x/.zarray": {}}}')
    else:
        document = json.loads((tmp_path / "zarr.json").read_text())
        document["consolidated_metadata"]["metadata"]["labels"]["data_type"] = "unknown"
        (tmp_path / "zarr.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="several arrays: later"):
        dml.open(tmp_path)


def test_an_unreadable_member_does_not_leave_another_to_be_chosen(group, tmp_path):
    (tmp_path / "X").mkdir()
    (tmp_path / "X" / ("zarr.json" if group.metadata.zarr_format == 3 else ".zarray")).write_text("{")
    with pytest.raises(ValueError, match="several arrays: X, layers/counts"):
        dml.open(tmp_path)


def test_a_sparse_group_is_one_matrix(group, tmp_path):
    sparse = group.create_group("X", attributes={"encoding-type": "csr_matrix", "shape": [6, 4]})
    sparse.create_array("data", data=np.ones(3))
    with pytest.raises(ValueError, match="several arrays: X, layers/counts"):
        dml.open(tmp_path)
    with pytest.raises(ValueError, match=r"incomplete: there is no vector at .*indices"):
        dml.open(tmp_path / "X")


def test_an_empty_group(tmp_path):
    zarr.create_group(tmp_path)
    with pytest.raises(ValueError, match="no numeric array"):
        dml.open(tmp_path)
