"""Temporary copies on disk."""
