import csv
import io
import json

import pytest

from dml.io.manifest import read_manifest
from dml.io.results import publish_results, table_as_csv
from dml.storage.fs.paths import FsPath


def test_names_stay_text_and_numbers_stay_numbers():
    names = ["=1+1", "+x", "-x", "@x", "\t=x", " =x"]
    rows = [{"=name": name, "value": -0.1 - 0.2} for name in [*names, 'a,"b"\n']]
    header, *cells = csv.reader(io.StringIO(table_as_csv(rows), newline=""))
    assert header == ["'=name", "value"]
    assert [name for name, _ in cells] == [*(f"'{name}" for name in names), 'a,"b"\n']
    assert {float(value) for _, value in cells} == {-0.1 - 0.2}


def test_a_newer_output_folder_is_refused(tmp_path):
    with publish_results(tmp_path / "out", "pca", overwrite=False, inputs=()) as results:
        results.add_table("table.csv", [{"a": 1}])
    manifest = read_manifest(FsPath.parse(tmp_path / "out"))
    assert manifest["members"] == ["table.csv"]
    (tmp_path / "out/dml.json").write_text(json.dumps({**manifest, "format": 2}))
    with pytest.raises(ValueError, match="upgrade"):
        read_manifest(FsPath.parse(tmp_path / "out"))
