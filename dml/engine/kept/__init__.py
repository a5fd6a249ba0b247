"""The kept copy: a fit with several passes fetches and decodes each chunk once."""
