"""Requests that are more than a statistic: calls on workers, and copies of a view."""
