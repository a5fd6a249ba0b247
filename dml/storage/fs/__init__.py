"""Paths and URLs, through fsspec, with retries and without leaking credentials."""
