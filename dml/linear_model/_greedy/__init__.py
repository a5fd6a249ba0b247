"""Pursuit and stepwise selection."""
