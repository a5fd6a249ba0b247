"""What a store says of its rows, columns and values, and how two lists of names match."""
