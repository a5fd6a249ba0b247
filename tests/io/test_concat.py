import os
from pathlib import Path

import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import dml
from dml.cli import main
from dml.decomposition import PCA
from dml.engine.drive import in_memory
from dml.linear_model import Ridge
from dml.numerics.arrays import as_dense
from dml.preprocessing import OneHotEncoder
from dml.storage.naming.facts import Facts
from dml.storage.naming.names import LazyNames
from tests.support import to_zarr
from tests.support.cells import write_cells

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 4)).round(3), list("abcdefghi"), list("wxyz"))


def as_frame(X):
    return pd.DataFrame(as_dense(in_memory(X)), list(X.row_names), list(X.feature_names))


def test_the_other_axis_is_matched_by_name(tmp_path):
    dml.write(FRAME.iloc[4:, ::-1], tmp_path / "rest.zarr")
    pd.testing.assert_frame_equal(as_frame(dml.concat([FRAME[:4], tmp_path / "rest.zarr"])), FRAME)
    beside = dml.concat([FRAME[["w", "x"]], FRAME["y"][::-1], FRAME[["z"]].sample(frac=1, random_state=0)], 1)
    pd.testing.assert_frame_equal(as_frame(beside), FRAME)


def test_types_and_kinds_mix():
    wide = sp.eye_array(9, 40, dtype="i1", format="csr")
    X = dml.concat([FRAME.to_numpy("f4"), wide], axis=1)
    assert (X.dtype, sp.issparse(in_memory(X)), X.row_names) == ("f4", True, None)
    assert_array_equal(in_memory(X).toarray(), np.c_[FRAME.to_numpy("f4"), wide.toarray()])
    assert not sp.issparse(in_memory(dml.concat([FRAME.to_numpy(), wide[:, :2]], axis=1)))


def test_parts_that_do_not_fit_together():
    plain, twice = FRAME.to_numpy(), FRAME.set_axis(list("wwyz"), axis=1)
    for parts, options, message in [
        ([FRAME, FRAME[["w", "x", "y"]]], {}, "part 1 lacks 1 that part 0 has: 'z'"),
        (
            {"old": FRAME[1:], "new": FRAME},
            {"axis": 1},
            r"part 0 \(old\) lacks 1 that part 1 \(new\) has: 'a'",
        ),
        ([twice, twice.iloc[:, ::-1]], {}, "names repeat: 'w'"),
        ([plain, FRAME], {}, "columns of part 1 have names, and those of part 0 have none"),
        ([FRAME, FRAME.reset_index(drop=True)], {}, "rows of part 0 have names.*keys="),
        ([plain, plain[:, 1:]], {}, "part 1 has 3 columns, but part 0 has 4"),
        ([plain, plain], {"keys": ["a", "a"]}, "2 distinct names"),
        ([plain], {"axis": 2}, "axis must be"),
        ([], {}, "at least one"),
        ([plain, np.array([["text"]])], {}, "While opening part 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            dml.concat(parts, **options)
    with pytest.raises(TypeError, match="list of matrices"):
        dml.concat(plain)


def test_a_name_in_two_parts_never_shares_a_label():
    X, labels = dml.concat([FRAME, 2 * FRAME]), FRAME["w"]
    assert list(X.row_names[[0, 9]]) == ["0:a", "1:a"]
    with pytest.raises(ValueError, match="18 of the 18 rows"):
        Ridge().fit(X, labels)
    keyed = dml.concat({"blood": FRAME, "liver": 2 * FRAME})
    y = pd.concat([2 * labels.add_prefix("liver:"), labels.add_prefix("blood:")])
    assert_allclose(Ridge(1e-9).fit(keyed, y).coef_, [1, 0, 0, 0], atol=1e-6)


def test_a_column_of_obs_comes_from_each_store(tmp_path):
    anndata = pytest.importorskip("anndata")
    for name, rows in (("part-1", FRAME[:5]), ("part-2", FRAME[5:]), ("again", -FRAME)):
        obs = pd.DataFrame({"target": rows["w"].to_numpy()}, rows.index.astype(object))
        write_cells(tmp_path / f"{name}.zarr", anndata.AnnData(rows.to_numpy(), obs))
    assert_allclose(Ridge(1e-9).fit(tmp_path / "part-*.zarr", "target").coef_, [1, 0, 0, 0], atol=1e-6)
    with pytest.raises(ValueError, match="several stores that share row names"):
        Ridge().fit(dml.concat([tmp_path / "part-1.zarr", dml.open(tmp_path / "again.zarr")[5:]]), "target")
    model = Ridge(1e-9).fit(dml.open(tmp_path / "*.zarr")[::-1], tmp_path / "*.zarr/obs/target")
    assert_allclose(model.coef_, [1, 0, 0, 0], atol=1e-6)


def cohort(dosages, alleles, ploidy=2, names=None):
    X = dml.open(np.array([dosages], float), feature_names=names)
    return X.with_facts(Facts(ploidy=ploidy, alleles=LazyNames(alleles and np.array(alleles, object))))


def test_dosages_count_the_first_parts_alleles():
    facts = dml.concat([cohort([0, 1], ["A,G", "C,T"]), cohort([5, 7], None, None)], axis=1).facts
    assert (facts.ploidy, list(facts.alleles())) == (2, ["A,G", "C,T", "", ""])
    unvaried, reversed_ = cohort([0, 0, 1], ["A,G", "C", ""]), cohort([0, 2, 2], ["G,A", "T,C", "A,T"])
    X = dml.concat([unvaried, reversed_, cohort([2, 2, 0], ["A,G", "C,T", "T,A"])])
    assert_array_equal(in_memory(X), [[0, 0, 1], [2, 0, 2], [2, 2, 2]])
    assert list(X.facts.alleles()) == ["A,G", "C,T", "A,T"]
    assert list(unvaried.facts.alleles()) == ["A,G", "C", ""]
    with pytest.raises(ValueError, match=r"before part 2: column 1 \(C,G, not C,T\)"):
        dml.concat([unvaried, reversed_, cohort([0, 0, 0], ["A,G", "C,G", "A,T"])])
    split = [cohort([0, 1], alleles, names=["rs1", "rs1"]) for alleles in (["A,G", "A,T"], ["A,T", "A,G"])]
    assert_array_equal(in_memory(dml.concat(split)), [[0, 1], [1, 0]])
    for axis in (0, 1):
        with pytest.raises(ValueError, match="differ in ploidy"):
            dml.concat([cohort([1], None), cohort([1], None, 1)], axis)


@pytest.mark.parametrize("suffix", ["zarr", "csv", "parquet"])
def test_a_pattern_stacks_its_matches_in_natural_order(suffix, tmp_path, monkeypatch):
    (folder := tmp_path / "run[1]").mkdir()
    monkeypatch.chdir(folder)
    for number, start in ((10, 6), (9, 3), (1, 0)):
        part, path = FRAME[start : start + 3].rename_axis("id"), f"part-{number}.{suffix}"
        dml.write(part, path) if suffix == "zarr" else getattr(part, f"to_{suffix}")(path)
    for pattern in (f"part-*.{suffix}", folder / f"*.{suffix}", f"../r*/part-[0-9]*.{suffix}"):
        pd.testing.assert_frame_equal(as_frame(dml.open(pattern)), FRAME)
    model = Ridge().fit(f"part-*.{suffix}", FRAME["w"])
    assert_allclose(model.predict(f"part-?.{suffix}"), model.predict(FRAME[:6]))
    with pytest.raises(FileNotFoundError, match=r"No file or store matches other-\*"):
        dml.open(f"other-*.{suffix}")
    os.rename(f"part-10.{suffix}", f"part-[19].{suffix}")
    assert list(dml.open(f"part-[19].{suffix}").row_names) == ["g", "h", "i"]


@pytest.mark.parametrize("ids", [list("abcdefghi"), list("abc") * 3, None])
def test_a_target_comes_from_each_match(ids, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = FRAME.set_axis(pd.Index(ids or range(9), name="id")).assign(dose=FRAME.to_numpy() @ [1, 2, 3, 4])
    for number in range(3):
        table[3 * number :][:3].to_csv(f"part-{number + 9}.csv", index=bool(ids))
    X = dml.open("part-*.csv", drop="dose")
    assert not ids or X.row_names[3] == ("d" if "d" in ids else "part-10.csv:a")
    model = Ridge(1e-9).fit(X[::-1] if ids else X, "part-*.csv/dose")
    assert_allclose(model.coef_, [1, 2, 3, 4], atol=1e-5)
    assert_allclose(model.predict("part-*.csv"), table["dose"], atol=1e-5)
    with pytest.raises(ValueError, match="also a feature"):
        Ridge().fit("part-*.csv", "part-*.csv/dose")
    for command in ("fit LinearRegression part-*.csv --target dose -o fit", "convert part-*.csv -o all.zarr"):
        result = CliRunner().invoke(main, command.split())
        assert result.exit_code == 0, result.output
    assert_allclose(dml.load("fit").coef_, [1, 2, 3, 4], atol=1e-5)
    assert_allclose(in_memory(dml.open("all.zarr")), table, atol=1e-6)


def test_a_file_of_controls_alone_is_not_taken_for_cases(tmp_path):
    for name, line in (("cases", "a a 2"), ("controls", "b b 1")):
        (tmp_path / f"{name}.pheno").write_text(f"FID IID status\n{line}\n")
    with pytest.raises(ValueError, match=r"may hold a case status"):
        Ridge().fit(FRAME[:2], tmp_path / "*.pheno/status")


def test_a_column_or_a_label_is_no_pattern_or_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME[["w"]].rename(columns={"w": "dose [mg]?"}).to_csv("y.csv")
    assert_allclose(Ridge(1e-9).fit(FRAME, "y.csv/dose [mg]?").coef_, [1, 0, 0, 0], atol=1e-6)
    dml.write(["y.csv", "https://example.org"], "labels.csv")
    assert list(pd.read_csv("labels.csv").iloc[:, -1]) == ["y.csv", "https://example.org"]


def test_a_pattern_in_a_url_and_with_a_member(tmp_path):
    url = f"memory://{tmp_path.name}"
    for number in (0, 1):
        dml.write(FRAME[4 * number :][: 4 + number], f"{url}/part-{number}.zarr")
    pd.testing.assert_frame_equal(as_frame(dml.open(f"{url}/part-*.zarr/X")), FRAME)
    fsspec.filesystem("memory").rm(url, recursive=True)


def test_a_list_of_matrices_is_not_samples(tmp_path):
    values = np.ones((3, 2))
    path = to_zarr(tmp_path / "X.zarr", values, (3, 2))
    for item in (xr.DataArray(values), da.ones((3, 2)), dml.open(values), FRAME, sp.eye(3), Path(path)):
        for use in (PCA(1).fit, OneHotEncoder().fit, lambda X: dml.write(X, tmp_path / "out.zarr")):
            with pytest.raises(ValueError, match=r"dml\.concat"):
                use([item, item])
    with pytest.raises(ValueError, match="A list of paths"):
        dml.open([str(path)] * 2)
    assert dml.open([values, values]).shape == (2, 6)


@pytest.mark.parametrize("axis", [0, 1])
def test_one_matrix_twice(tmp_path, axis):
    dml.write(FRAME, tmp_path / "once.zarr")
    X = dml.open(tmp_path / "once.zarr")
    assert_array_equal(dml.concat([X, X], axis).to_dask().compute(), np.concatenate([FRAME, FRAME], axis))


def test_logarithms_are_not_stacked_on_counts():
    counts = dml.open(da.ones((4, 3)))
    logged = dml.single_cell.LogNormalizer(3).fit_transform(counts)
    with pytest.raises(ValueError, match=r"part 1 holds logarithms of counts, and nothing shows that part 0"):
        dml.concat([counts, logged])
    both = dml.concat([logged, logged])
    assert both.facts.is_logged
    assert_allclose(both.to_dask().compute(), np.full((8, 3), np.log(2)))
    assert dml.concat([counts, logged], axis=1).shape == (4, 6)
