"""Score columns, and keep the best."""

__all__: list[str] = []
