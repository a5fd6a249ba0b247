"""One pass over a source: its scan, the scratch copies that it needs, and its lazy form."""
