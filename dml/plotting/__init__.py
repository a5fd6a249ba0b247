"""Pictures of fitted models, drawn with matplotlib, and a page that holds them."""

from dml.plotting.components import component_images, loadings, scree
from dml.plotting.page import write_report
from dml.plotting.points import scores
from dml.plotting.selection import coefficients, cv_curve, importances, selection_path

__all__ = [
    "coefficients",
    "component_images",
    "cv_curve",
    "importances",
    "loadings",
    "scores",
    "scree",
    "selection_path",
    "write_report",
]
