"""Decision trees on binned values."""

from dml.tree.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from dml.tree.text import export_text

__all__ = ["DecisionTreeClassifier", "DecisionTreeRegressor", "export_text"]
