"""Embeddings of distances that are in memory."""
