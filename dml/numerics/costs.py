"""What the machine's basic operations cost, in seconds. Solvers and the planner choose their routes from it.

The figures are rough, for one core of an x86 server, and only their ratios matter. They are constants and
not measured at run time, because a plan that followed the clock would not give the same bits twice.
Thresholds that belong to one algorithm, such as the neighbour search's, stay beside its code.
A wrong figure makes dml choose a slower route, never a less accurate one.

`engine/cost.py` makes the time of a pass from them, for its source and its workers.
"""

# Reading, for one byte.
MEMORY_BYTE_SECONDS = 0.3e-9  # Shifting and copying it from an array in memory.
STORED_BYTE_SECONDS = 1.2e-9  # Reading and decoding it from a store.
REMOTE_BYTE_SECONDS = 2.4e-9  # The same over a network.

# Arithmetic in a pass, which a cluster shares out.
DENSE_FLOP_SECONDS = 2.8e-12  # One operation of a BLAS product, for each byte of its precision.
SPARSE_FLOP_SECONDS = 3e-10  # One operation of a sparse product.
STANDARDISE_SECONDS = 1e-9  # Centring and scaling one value.
DENSE_SCORE_SECONDS = 0.6e-9  # A value's part in one linear score and its gradient.
SPARSE_SCORE_SECONDS = 6.7e-9  # What a sparse entry adds to that.
ROW_LOSS_SECONDS = 56e-9  # The logistic loss of one row's score, with its exponential and logarithm.
ROW_DRAW_SECONDS = 3.4e-9  # Deciding whether one row enters a sampled Gram.
SAMPLED_PRODUCT_SECONDS = 1.1e-9  # One multiplication of a Gram of sampled sparse rows.
SPARSE_GRAM_CELL_SECONDS = 22e-9  # Making one cell of that Gram dense.

# Factorisations on the client, which no cluster makes faster: times n**3, for an n x n matrix.
CHOLESKY_SECONDS = 3.4e-11
EIGH_SECONDS = 1.2e-10  # The leading eigenpairs of a symmetric matrix, or its factor and a fit on that.
SINGULAR_VALUES_SECONDS = 2.7e-10  # Least squares, which also finds the singular values.

# Fixed costs.
CALL_SECONDS = 56e-6  # One call from Python into a kernel, with its buffers.
TASK_SECONDS = 2e-3  # Starting one task of a pass.
PASS_SECONDS = 5e-3  # Planning and starting a pass, however small.
MEMORY_PASS_SECONDS = 0.5e-3  # The same over an array in memory.
STATE_BYTE_SECONDS = 2.4e-9  # Making, sending and merging one byte of a task's state.

# For the kernel methods and the embeddings, which also use those above.
REASONABLE_SECONDS = 20  # An exact fit that takes no longer is not worth approximating.
KERNEL_VALUE_SECONDS = 3e-9  # Turning one inner product into a kernel value or a distance.
METRIC_CELL_SECONDS = 1e-9  # One column of one pair, under a metric that is no matrix product.
PYTHON_PAIR_SECONDS = 3e-6  # One pair, under a kernel or metric that is a Python function.
LANCZOS_SECONDS = 1.2e-7  # Times n**2: a few eigenpairs of a symmetric n x n matrix.
SMACOF_SECONDS = 4e-7  # Times n**2: metric scaling of n rows, to convergence.
RANKED_SMACOF_SECONDS = 4.5e-6  # The same for non-metric scaling.
PATH_SECONDS = 5e-7  # One node of a large neighbour graph, in a search from one source.
ALL_PATHS_SECONDS = 1e-7  # Times n**2: the paths between all pairs of n nodes.


def product_seconds(shape: tuple[float, float], density: float | None, operations: float, size: int) -> float:
    """For that many operations on each stored value of a matrix, in floats of `size` bytes."""
    each = DENSE_FLOP_SECONDS * size if density is None else density * SPARSE_FLOP_SECONDS
    return shape[0] * shape[1] * operations * each
