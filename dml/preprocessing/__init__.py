"""Scale, encode and expand columns, lazily."""

from dml.preprocessing.function import FunctionTransformer
from dml.preprocessing.one_hot import OneHotEncoder
from dml.preprocessing.polynomial import PolynomialFeatures
from dml.preprocessing.scaling import Normalizer, StandardScaler
from dml.preprocessing.spline import SplineTransformer

__all__ = [
    "FunctionTransformer",
    "Normalizer",
    "OneHotEncoder",
    "PolynomialFeatures",
    "SplineTransformer",
    "StandardScaler",
]
