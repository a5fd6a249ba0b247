"""Views, plans and passes: the only layer that schedules work."""
