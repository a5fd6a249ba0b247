"""Long vectors, bootstraps and subsets of rows, without an array as long as the rows."""
