import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import dml
from dml.decomposition import PCA
from dml.ensemble import StackingRegressor
from dml.io import files
from dml.linear_model import LinearRegression
from dml.pipeline import make_pipeline
from dml.preprocessing import OneHotEncoder, StandardScaler

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("abc"))
Y = FRAME.to_numpy() @ [1, 2, 3]


@pytest.mark.parametrize("model", [LinearRegression(), make_pipeline(StandardScaler(), LinearRegression())])
@pytest.mark.parametrize("kind", ["csv", "parquet", "arrow", "dask"])
def test_a_table_may_have_other_columns_even_of_text(kind, model, tmp_path):
    table = FRAME.assign(kind=["x", "y"] * 15, count=np.arange(30.5, 60))[["c", "kind", "a", "count", "b"]]
    if kind in ("csv", "parquet"):
        getattr(table, f"to_{kind}")(new := tmp_path / f"new.{kind}", index=False)
    else:
        new = pa.Table.from_pandas(table) if kind == "arrow" else dd.from_pandas(table, npartitions=2)
    assert_allclose(model.fit(FRAME, Y).predict(new), Y)


def test_the_table_of_the_fit_is_not_parsed_again(tmp_path):
    FRAME.to_csv(path := tmp_path / "x.csv", index=False)
    model, copies = LinearRegression().fit(path, Y), len(files._copies)
    assert_allclose(model.predict(path), Y)
    assert len(files._copies) == copies


def test_repeated_names_match_only_in_their_order():
    def named(columns, names):
        return dml.open(FRAME.to_numpy()[:, columns], feature_names=list(names))

    model = LinearRegression().fit(named([0, 1, 2], "aab"), Y)
    assert_allclose(model.predict(named([2, 0, 1, 2], "zaab")), Y)
    with pytest.raises(ValueError, match="repeat: 'a'"):
        model.predict(named([2, 0, 1], "baa"))


def test_text_columns_are_matched_for_an_encoder():
    frame = pd.DataFrame({"p": list("xyx"), "q": list("uuv")})
    encoder = OneHotEncoder(sparse_output=False).fit(frame)
    assert_allclose(encoder.transform(frame[["q", "p"]]), encoder.transform(frame))


@pytest.mark.parametrize("columns", [["pca2", "pca0", "pca1"], None])
def test_scores_are_matched_by_name_unless_they_have_names_of_their_own(columns):
    pca = PCA(3).fit(FRAME)
    scores = pd.DataFrame(pca.transform(FRAME), columns=pca.get_feature_names_out())
    scores = scores[columns] if columns else scores.set_axis(["PC1", "PC2", "PC3"], axis=1)
    assert_allclose(pca.inverse_transform(scores), FRAME)


def test_a_prefit_member_with_other_columns_is_refused():
    stack = StackingRegressor([("a", LinearRegression().fit(FRAME, Y))], cv="prefit")
    with pytest.raises(ValueError, match="in their order"):
        stack.fit(FRAME[["b", "a", "c"]], Y)
