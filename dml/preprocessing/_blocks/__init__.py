"""The transforms and reductions behind the preprocessing steps."""
