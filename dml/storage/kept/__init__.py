"""Decoded tiles that one process holds for later passes."""
