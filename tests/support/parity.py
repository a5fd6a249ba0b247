"""Compare one of dml's transformers with scikit-learn's of the same name."""

import dask
import numpy as np
import scipy.sparse as sp


def dense(values):
    (values,) = dask.compute(values)
    return values.toarray() if sp.issparse(values) else values


def assert_same_output(ours, theirs, stored, values, atol=1e-10):
    """Values, type, sparsity and names. `stored` holds `values`, which are in memory."""
    (found,), expected = dask.compute(ours.transform(stored)), theirs.transform(values)
    assert (sp.issparse(found), found.dtype) == (sp.issparse(expected), expected.dtype)
    np.testing.assert_allclose(dense(found), dense(expected), atol=atol, rtol=atol)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


def like(kind, values):
    """`values` in memory, sparse if the storage `kind` is."""
    return sp.csr_array(values) if "cs" in kind else values
