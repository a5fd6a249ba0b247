"""Linear models: least squares, penalised, greedy and logistic."""

__all__: list[str] = []
