"""Cross-validation and searches, in which all folds and candidates share each pass over the data."""

from dml.model_selection.search import GridSearchCV, RandomizedSearchCV
from dml.model_selection.splitting import train_test_split
from dml.model_selection.validation import cross_val_predict, cross_val_score, cross_validate

__all__ = [
    "GridSearchCV",
    "RandomizedSearchCV",
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "train_test_split",
]
