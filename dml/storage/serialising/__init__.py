"""Python values as JSON plus arrays, and back, without pickle. Saved models and checkpoints both use it."""
