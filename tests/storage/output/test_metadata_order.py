from unittest import mock

from dml.storage.output.drafts import Draft
from dml.storage.output.publish import publish


def test_a_group_is_written_after_its_members(tmp_path):
    """On an object store the draft is the target, so a reader may look between any two writes."""
    keys = ["a/zarr.json", "zarr.json", "a/b/zarr.json"]
    with (
        mock.patch.object(Draft, "put", autospec=True, side_effect=Draft.put) as put,
        publish(tmp_path / "out.zarr") as draft,
    ):
        draft.documents.update({key: {} for key in keys})
    written = [call.args[1] for call in put.call_args_list]
    assert [key for key in written if key in keys] == ["a/b/zarr.json", "a/zarr.json", "zarr.json"]
