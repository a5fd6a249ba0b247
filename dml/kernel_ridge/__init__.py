"""Ridge regression with a kernel."""

from dml.kernel_ridge.ridge import KernelRidge

__all__ = ["KernelRidge"]
