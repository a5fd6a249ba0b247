"""Growing trees within the memory limit."""
