"""Leading eigenpairs of a cross-product, for PCA and the SVD."""
