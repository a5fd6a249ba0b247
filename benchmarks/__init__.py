"""Timings of dml beside its peers. Run `python -m benchmarks --list` from the repository's root."""
