"""Principal components and truncated singular value decompositions."""

from dml.decomposition.kernel_pca import KernelPCA
from dml.decomposition.pca import PCA
from dml.decomposition.truncated_svd import TruncatedSVD

__all__ = ["PCA", "KernelPCA", "TruncatedSVD"]
