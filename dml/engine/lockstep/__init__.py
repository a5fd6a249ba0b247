"""Many solvers advancing together, and the least work that answers all their requests."""
