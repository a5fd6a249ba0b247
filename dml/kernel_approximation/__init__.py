"""Features whose inner products approximate a kernel."""

from dml.kernel_approximation.features import Nystroem, RBFSampler

__all__ = ["Nystroem", "RBFSampler"]
