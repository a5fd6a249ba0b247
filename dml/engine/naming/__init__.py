"""Find rows, columns and alleles by their names."""
