"""What the machine's basic operations cost. Solvers and the planner choose their routes from it.

The figures are rough, for one core of an x86 server, and only their ratios matter. They are constants and
not measured at run time, because a plan that followed the clock would not give the same bits twice.
Thresholds that belong to one algorithm, such as the neighbour search's, stay beside its code.
A wrong figure makes dml choose a slower route, never a less accurate one.
"""

# In seconds: for PCA and the SVD.
STORED_BYTE_SECONDS = 1.2e-9  # Reading and decoding one byte of a store.
REMOTE_BYTE_SECONDS = 2.4e-9  # The same over a network, with its TLS.
MEMORY_BYTE_SECONDS = 0.3e-9  # Shifting and copying one byte of an array in memory.
DENSE_FLOP_SECONDS = 2.8e-12  # One operation of a BLAS product, for each byte of its precision.
SPARSE_FLOP_SECONDS = 3e-10  # One operation of a sparse product.
EIGH_SECONDS = 1.2e-10  # Times n**3: the leading eigenpairs of a symmetric n x n matrix.
PASS_SECONDS = 5e-3  # Planning and starting a pass, however small.
TASK_SECONDS = 2e-3  # Starting one task of a pass.
STATE_BYTE_SECONDS = 2.4e-9  # Making, sending and merging one byte of a task's state.

# In seconds: for the kernel methods and the embeddings, which also use those above.
REASONABLE_SECONDS = 20  # An exact fit that takes no longer is not worth approximating.
KERNEL_VALUE_SECONDS = 3e-9  # Turning one inner product into a kernel value or a distance.
METRIC_CELL_SECONDS = 1e-9  # One column of one pair, under a metric that is no matrix product.
PYTHON_PAIR_SECONDS = 3e-6  # One pair, under a kernel or metric that is a Python function.
LANCZOS_SECONDS = 1.2e-7  # Times n**2: a few eigenpairs of a symmetric n x n matrix.
SMACOF_SECONDS = 4e-7  # Times n**2: metric scaling of n rows, to convergence.
RANKED_SMACOF_SECONDS = 4.5e-6  # The same for non-metric scaling.
PATH_SECONDS = 5e-7  # One node of a large neighbour graph, in a search from one source.
ALL_PATHS_SECONDS = 1e-7  # Times n**2: the paths between all pairs of n nodes.

# In multiplications of a dense float64 factorisation: for ridge regression on sparse data.
MEMORY_ENTRY_COST = 100  # One sparse entry in a pass over memory.
STORED_ENTRY_COST = 1000  # One sparse entry in a pass over a store.
PASS_COST = 3e7  # Planning and starting a pass.
SINGULAR_VALUES_FACTOR = 8  # Least squares, which also finds the singular values, over a Cholesky solve.

# In multiplications of a float32 Gram: for logistic regression.
STORED_CELL_COST = 1100  # Reading one cell of a store.
MEMORY_CELL_COST = 200  # Reading one cell in memory.
DENSE_SCORE_COST = 55  # A dense cell's part in one class's score and gradient.
SPARSE_SCORE_COST = 600  # What a sparse entry adds to that.
ROW_LOSS_COST = 5000  # The loss of one row's score, with its exponential and logarithm.
SPARSE_PRODUCT_COST = 100  # One multiplication of a sparse Gram.
SPARSE_GRAM_CELL_COST = 2000  # Making one cell of a sparse Gram's result dense.
ROW_DRAW_COST = 300  # Deciding whether one row enters a sampled Gram.
SPARSE_ROW_PRODUCT_COST = 40  # One multiplication of a sparse `X X'`.
ROW_SPACE_FIT_COST = 10  # Times n**3: factoring `X X'` for n rows, and fitting on the factor.
CHOLESKY_COST = 3  # Times n**3: factoring an n x n Hessian.
CALL_COST = 5e6  # One call from Python into a kernel, with its buffers.


def product_seconds(shape: tuple[float, float], density: float | None, operations: float, size: int) -> float:
    """For that many operations on each stored value of a matrix, in floats of `size` bytes."""
    each = DENSE_FLOP_SECONDS * size if density is None else density * SPARSE_FLOP_SECONDS
    return shape[0] * shape[1] * operations * each
