"""Lazy block transforms, from which views are made."""
