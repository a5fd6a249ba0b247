"""The tasks of a pass: their plan, their graph, and running them."""
