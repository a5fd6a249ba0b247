"""What several linear models use: cross-products of `[X y]`, and scans for the best columns."""
