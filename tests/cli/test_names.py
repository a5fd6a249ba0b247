"""The commands match rows and columns by name, and write tables that the next command reads."""

import os

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, cross_val_score

import dml

IDS = pd.Index([f"r{number}" for number in range(60)], name="id")


@pytest.fixture
def keyed(values):
    rng = np.random.default_rng(1)
    y = values @ [1, 0, -2, 0, 3, 0] + rng.normal(size=60)
    columns = {"y": y, "kind": np.where(y > np.median(y), "+", "-"), "w": rng.uniform(0.1, 3, 60)}
    return pd.DataFrame({**columns, "group": rng.integers(6, size=60)}, IDS)


def frame(path):
    matrix = dml.open(path)
    return pd.DataFrame(matrix.to_dask().compute(), matrix.row_names, matrix.feature_names)


def answers(run, keyed, values, chain, forms, rng=None):
    """Of every command, after `chain`. With `rng`, the keyed inputs and the new data are shuffled."""

    def shuffled(table, axis=0):
        return table if rng is None else table.sample(frac=1, axis=axis, random_state=rng)

    def give(column):
        dml.write(shuffled(keyed[column]), path := column + next(forms), overwrite=True)
        return path

    def step(line, name):
        run(f"{line} -o {(path := name + next(forms))} --overwrite")
        return path

    y, kind, weights, groups = map(give, keyed)
    dml.write(shuffled(pd.DataFrame(values[::-1] + 1, IDS, list("abcdef")), 1), "new.csv", overwrite=True)
    X, new = "in.zarr", "new.csv"
    for number, command in enumerate(chain):
        run(f"{command.format(X=X, y=y, weights=weights)} -o step --overwrite")
        X, new = step(f"transform step {X}", f"X{number}"), step(f"transform step {new}", f"new{number}")
        dml.write(shuffled(frame(new), 1), new := f"mixed{number}.parquet", overwrite=True)
    run(f"fit Ridge {X} {y} --weights {weights} -o ridge --overwrite")
    run(f"fit LogisticRegression {X} {kind} -o logistic --overwrite")
    cv = run.json(f"cv Ridge {X} {y} --weights {weights} --groups {groups} --folds 3")
    assert cv["matched_by"] == {"Y": "name", "weights": "name", "groups": "name"}
    selected = run.json(f"select {X} {y} -k 2")["selected"]
    return [
        frame(step(f"predict ridge {new}", "predicted")).loc[IDS].to_numpy(),
        frame(step(f"predict logistic {new} --probabilities", "chances")).loc[IDS, "+"],
        cv["best_score"],
        [(row["column"], row["coefficient"]) for row in selected],
    ]


STEPS = [
    "pca {X} -k 4",
    "fit StandardScaler {X} --weights {weights}",
    "project {X} -k 4 --method gaussian",
    "fit SelectKBest {X} {y} --set k=4 --set score_func=f_regression",
    "embed {X} -k 4",
]


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_inputs_give_the_unshuffled_answers(run, keyed, values, seed):
    rng = np.random.default_rng(seed)
    chain = rng.permutation([STEPS[(2 * seed + step) % len(STEPS)] for step in range(2)]).tolist()
    expected = answers(run, keyed, values, chain, iter(lambda: ".zarr", None))
    forms = iter(lambda: str(rng.choice([".zarr", ".csv", ".tsv", ".parquet"])), None)
    for found, right in zip(answers(run, keyed, values, chain, forms, rng), expected, strict=True):
        assert_allclose(found, right, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("command", ["fit Ridge", "cv Ridge", "select"])
def test_a_command_says_how_it_matched(run, keyed, command):
    keyed.to_csv("keyed.csv")
    np.save("y.npy", keyed.y)
    assert run.json(f"{command} in.zarr keyed.csv/y -o first")["matched_by"] == {"Y": "name"}
    assert "matched_by\n  Y  position" in run(f"{command} in.zarr y.npy -o second")


def test_unlabelled_rows_are_dropped_with_their_weights_and_groups(run, keyed, values):
    kept = np.arange(60) % 6 > 1
    gappy = keyed.assign(y=keyed.y.where(kept), kind=keyed.kind.where(kept), w=keyed.w.where(kept))
    gappy.drop(IDS[::6])[::-1].to_csv("keyed.csv")
    np.save("groups.npy", keyed.group)
    assert "--drop-unlabelled" in run.error("fit Ridge in.zarr keyed.csv/y -o out")
    given, X, rest = "in.zarr keyed.csv/y --drop-unlabelled", values[kept], keyed[kept]

    result = run.json(f"fit Ridge {given} --weights keyed.csv/w -o out")
    assert (result["shape"], result["unlabelled_rows_dropped"]) == ([40, 6], 20)
    assert_allclose(dml.load("out").coef_, Ridge().fit(X, rest.y, rest.w).coef_)
    expected = cross_val_score(Ridge(), X, rest.y, groups=rest.group, cv=GroupKFold(3)).mean()
    assert_allclose(run.json(f"cv Ridge {given} --groups groups.npy --folds 3")["best_score"], expected)
    assert [row["name"] for row in run.json(f"select {given} -k 2")["selected"]] == ["a", "c"]
    assert run.json("select in.zarr keyed.csv/kind --drop-unlabelled")["shape"] == [40, 6]

    assert "needs Y" in run.error("fit PCA in.zarr --drop-unlabelled -o other", 2)
    keyed.rename(lambda name: f"other {name}").to_csv("others.csv")
    assert "None of the 60 rows" in run.error("select in.zarr others.csv/y --drop-unlabelled")


def test_a_row_of_weight_zero_needs_no_label(run, keyed, values):
    keyed.assign(w=keyed.w * (np.arange(60) >= 10)).to_csv("all.csv")
    keyed[10:].to_csv("some.csv")
    run("fit Ridge in.zarr some.csv/y --weights all.csv/w -o out")
    assert_allclose(dml.load("out").coef_, Ridge().fit(values[10:], keyed.y[10:], keyed.w[10:]).coef_)
    lines = [f"cv LogisticRegression in.zarr {y}.csv/kind --weights all.csv/w" for y in ("some", "all")]
    assert_allclose(*(run.json(line)["best_score"] for line in lines))


def test_a_model_takes_the_file_that_it_was_trained_on(run, keyed, values):
    table = pd.DataFrame(values, IDS, list("abcdef")).assign(kind=keyed.kind, note="free text")
    table.to_csv("table.csv")
    run("fit LogisticRegression table.csv --target kind --drop note -o model")
    run("predict model table.csv -o predicted.parquet")
    expected = pd.Series(dml.load("model").predict(values), IDS)
    assert pd.read_parquet("predicted.parquet").prediction.to_dict() == expected.to_dict()
    run("pca table.csv -k 2 --drop kind --drop note -o axes")
    run("transform axes table.csv -o scores.csv")
    assert_allclose(frame("scores.csv"), frame("axes/scores.zarr"))
    assert "the input" in run.error("predict model table.csv -o table.csv --overwrite")


def test_principal_components_have_one_name_in_all_commands(run, keyed):
    keyed.to_csv("keyed.csv")
    run("pca in.zarr -k 2 -o axes")
    run("fit Ridge axes/scores.zarr keyed.csv/y -o model")
    run("transform axes in.zarr -o again.csv")
    run("predict model again.csv -o predicted.csv")
    assert_allclose(frame("predicted.csv").prediction, dml.load("model").predict("axes/scores.zarr"))
    dml.write(dml.load("axes").transform("in.zarr"), "python.zarr")
    message = run.error("predict model python.zarr -o other.csv")
    assert "'PC1'" in message
    assert "'pca0'" in message


@pytest.mark.parametrize("command", ["pca", "project", "embed"])
def test_scores_alone_as_a_table(run, values, command):
    run(f"{command} in.zarr -k 2 -o folder")
    run(f"{command} in.zarr -k 2 -o scores.parquet")
    assert run.json("convert folder/scores.zarr -o scores.csv")["shape"] == [60, 2]
    for table in ("scores.parquet", "scores.csv"):
        pd.testing.assert_frame_equal(frame(table), frame("folder/scores.zarr"))
    assert "overwrite" in run.error(f"{command} in.zarr -k 2 -o scores.csv --dry-run")
    assert sorted(os.listdir()) == ["folder", "in.zarr", "scores.csv", "scores.parquet"]


@pytest.mark.parametrize(
    ("command", "member"),
    [
        ("cv Ridge --grid fit_intercept=true,false --grid alpha=1,2.5", "cv.csv"),
        ("select -k 2", "selected.csv"),
    ],
)
def test_a_table_of_results_alone(run, keyed, command, member):
    keyed.to_csv("keyed.csv")
    for output in ("folder", "out.parquet", "out.tsv"):
        run(f"{command} in.zarr keyed.csv/y -o {output}")
    expected = pd.read_csv(f"folder/{member}")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected)
    pd.testing.assert_frame_equal(pd.read_csv("out.tsv", sep="\t"), expected)


def test_what_cannot_be_a_table_is_refused(run, values):
    assert "no table" in run.error("fit PCA in.zarr -o out.csv")
    assert "apply to Zarr" in run.error("convert in.zarr --chunks 2,2 -o out.csv")


@pytest.mark.parametrize(("zeros", "classes"), [("data", [0, 1, 2]), ("missing", [1, 2])])
def test_zeros_of_a_target_whose_fill_value_is_zero(run, values, zeros, classes):
    attributes = {"_ARRAY_DIMENSIONS": ["row"]}
    zarr.create_array("y.zarr", data=np.arange(60) % 3, zarr_format=2, fill_value=0, attributes=attributes)
    line = "fit LogisticRegression in.zarr y.zarr --drop-unlabelled -o model"
    assert "--zero-fill" in run.error(line)
    run(f"{line} --zero-fill {zeros}")
    assert list(dml.load("model").classes_) == classes


def test_new_data_in_a_table_without_a_header_or_a_known_suffix(run, keyed, values):
    keyed.y.to_csv("y.csv")
    run("fit Ridge in.zarr y.csv -o model")
    np.savetxt("bare.csv", values, delimiter=",")
    table = pd.DataFrame(values, IDS, list("abcdef")).join(keyed).iloc[:, ::-1]
    table.to_csv("new.dat")
    for given in ("bare.csv", "new.dat --format csv"):
        run(f"predict model {given} -o out.zarr --overwrite")
        assert_allclose(frame("out.zarr").iloc[:, 0], Ridge().fit(values, keyed.y).predict(values))
    table.rename(columns={"f": "F"}).to_csv("typo.csv")
    assert "takes: 'f'. It has 'id', 'group', 'w', 'kind', 'y', 'F'" in run.error(
        "predict model typo.csv -o p"
    )
