"""Other libraries doing the same jobs, each written to be as fast as it can. One module a feature."""
