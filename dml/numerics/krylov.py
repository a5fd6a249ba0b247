"""Block Lanczos for the leading eigenpairs of a positive semi-definite matrix `A`, with error bounds."""

import numpy as np

from dml.numerics.arrays import EPS64, Array

# Random columns in the first block. They find what the other starting vectors miss.
PROBES = 8
# A fixed unit vector's overlap with the probes is below this share of its usual size about once in 10,000.
_LEAST_OVERLAP = 0.25


class BlockKrylov:
    """Multiply `block` by `A`, pass the product to `absorb`, and repeat until `errors` are small enough.

    The basis Q satisfies `A Q = Q T + block C`. It restarts from its best half when it holds `depth` blocks.
    """

    def __init__(self, count: int, size: int, width: int, depth: int, guess: Array | None, seed: int) -> None:
        self.count, self._random = count, np.random.default_rng(seed)
        if size < 3 * width:
            self.block, self._probes, capacity = np.eye(size), np.zeros((PROBES, size)), size
        else:
            known = np.empty((size, 0)) if guess is None else guess[:, : width - PROBES]
            drawn = self._random.standard_normal((size, width - known.shape[1])) / np.sqrt(size)
            self.block = _orthonormal(_orthonormal(np.concatenate([known, drawn], axis=1)))
            # Each probe in the coordinates of the basis.
            self._probes = drawn[:, -PROBES:].T @ self.block
            capacity = min(depth, size // width - 1) * width
        self._basis = np.empty((size, capacity), order="F")
        self._projected = np.zeros((0, 0))
        # How far `values` have been raised above their proven lower bounds, on the evidence of a sketch.
        self.raised = np.zeros(count)

    @property
    def exhausted(self) -> bool:
        """Whether the basis spans everything, so that there is no next block."""
        return len(self._projected) == len(self._basis)

    def absorb(self, product: Array, sketch: Array | None = None) -> None:
        """Take in `A @ block`; update `values`, `errors` and `block`.

        `sketch` is a random `Z` of a few hundred rows, with `Z'Z` on average at least `A`. It tightens the
        errors by showing how much of `A` lies outside the basis.
        """
        old, used = len(self._projected), len(self._projected) + self.block.shape[1]
        self._basis[:, old:used] = self.block
        basis = self._basis[:, :used]
        overlap = basis.T @ product
        projected = np.pad(self._projected, (0, used - old))
        projected[:, old:] = overlap
        projected[old:, :old] = overlap[:old].T
        self._projected = (projected + projected.T) / 2
        self._probes = np.pad(self._probes, ((0, 0), (0, used - self._probes.shape[1])))
        ritz, rotation = (part[..., ::-1] for part in np.linalg.eigh(self._projected))
        if self.exhausted:
            self.values, self.errors = np.maximum(ritz[: self.count], 0), np.zeros(self.count)
            self._vectors = rotation[:, : self.count]
            return
        remainder = basis @ -overlap
        remainder += product
        self.block = self._next_block(remainder, basis, ritz[0])
        # Column i is the residual of Ritz pair i, in the coordinates of the new block.
        residuals = (self.block.T @ remainder) @ rotation[old:]
        self._estimate(ritz, rotation, residuals, sketch)
        if used == self._basis.shape[1]:
            self._restart(ritz, rotation, residuals)

    def vectors(self, count: int | None = None) -> Array:
        """Orthonormal estimates of the leading eigenvectors: those of `values`, or up to a block's worth."""
        weights, used = self._vectors[:, : count or self.count], len(self._projected)
        vectors = self._basis[:, :used] @ weights[:used]
        return vectors + self.block @ weights[used:] if len(weights) > used else vectors

    def _next_block(self, remainder: Array, basis: Array, largest: float) -> Array:
        # Noise below rounding level gives fresh directions where the remainder has none.
        block = self._random.random(remainder.shape)
        block -= 0.5
        largest = max(largest, np.finfo(np.float64).tiny / EPS64**2)
        block *= largest * EPS64 / np.sqrt(len(block))
        block += remainder
        block /= largest
        # Two arrays serve every step, because fresh ones cost as much as the products.
        spare = np.empty_like(block)
        for _ in range(2):
            block -= np.matmul(basis, basis.T @ block, out=spare)
            block, spare = _orthonormal(block, spare), block
        return block

    def _estimate(self, ritz: Array, rotation: Array, residuals: Array, sketch: Array | None) -> None:
        count, width, used = self.count, len(residuals), len(ritz)
        floor = max(ritz[0] * EPS64, np.finfo(np.float64).tiny)
        # Extend A to the new block by its Nystrom approximation. That never exceeds A, so its eigenvalues
        # are lower bounds too, and closer ones than the Ritz values.
        explained = residuals / (np.maximum(ritz, 0) + max(floor, -4 * ritz[-1]))
        least = np.block([[np.diag(ritz), residuals.T], [residuals, explained @ residuals.T]])
        values, vectors = np.linalg.eigh(least)
        values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1][:, :width]
        self.values, self.raised = values[:count], np.zeros(count)
        self._vectors = np.concatenate([rotation @ vectors[:used], vectors[used:]])
        # One product says nothing about what lies outside its block.
        self.errors = np.full(count, np.inf)
        if used > width:
            # A exceeds the estimate only outside the basis, by about the values that a block leaves out.
            unresolved = values[(count + width - PROBES) // 2]
            in_new_block = np.square(vectors[used:, :count]).sum(axis=0)
            gaps = np.maximum(1 - unresolved / (self.values + floor), np.sqrt(in_new_block) + EPS64)
            missed = self._missed_eigenvalue_bound(ritz, rotation, residuals, floor) - self.values
            self.errors = np.maximum(2 * unresolved * in_new_block / gaps, missed)
        if sketch is not None:
            # The part of each vector that the Nystrom estimate maps to zero.
            unexplained = np.concatenate([-rotation @ explained.T, np.eye(width)]) @ vectors[used:, :count]
            short, bound = self._sketched_shortfall(ritz, residuals, sketch, unexplained)
            if (bound < self.errors).all():
                # The truth lies between the values and `bound` above them, so move toward it.
                raised = np.minimum.accumulate(self.values + np.minimum(short, bound / 2))
                self.raised = raised - self.values
                self.values, self.errors = raised, bound - self.raised

    def _sketched_shortfall(
        self, ritz: Array, residuals: Array, sketch: Array, unexplained: Array
    ) -> tuple[Array, Array]:
        """How far the values fall short: an estimate, and a bound that fails once in 100,000 times."""
        count, slack = self.count, 1 / (1 - 4 * np.sqrt(2 / len(sketch)))
        inside = sketch @ self._basis[:, : len(ritz)].astype(sketch.dtype)
        beside = sketch @ self.block.astype(sketch.dtype)
        short = np.square(np.concatenate([inside, beside], axis=1) @ unexplained).sum(axis=0)
        outside = np.linalg.eigvalsh(sketch @ sketch.T - inside @ inside.T)[-1]
        outside += 100 * np.finfo(sketch.dtype).eps * ritz[0]
        if slack * outside >= ritz[count - 1]:
            return short, np.full(count, np.inf)
        rest = residuals[:, count:]
        others = np.block([[np.diag(ritz[count:]), rest.T], [rest, slack * outside * np.eye(len(rest))]])
        missed = np.linalg.eigvalsh(others)[-1] - self.values
        return short, np.maximum(slack * short / (1 - outside / self.values), missed)

    def _through_probes(self, value: Array | float, ritz: Array, rotation: Array, residuals: Array) -> Array:
        """For an eigenvector with that eigenvalue: maps its part in the new block to its probe overlaps."""
        return (self._probes @ rotation / (np.asarray(value)[..., None, None] - ritz)) @ residuals.T

    def _missed_eigenvalue_bound(self, ritz: Array, rotation: Array, residuals: Array, floor: float) -> float:
        """A bound on eigenvalues that the leading Ritz pairs miss.

        Above it, an eigenvector would have to be almost orthogonal to every random probe.
        """
        rest = slice(self.count, None)
        candidates = ritz[self.count] + np.geomspace(floor, 1e4 * floor / EPS64, 128)
        candidates = candidates[candidates > ritz[self.count]]
        reach = self._through_probes(candidates, ritz[rest], rotation[:, rest], residuals[:, rest])
        possible = np.linalg.norm(reach, 2, axis=(1, 2)) >= _LEAST_OVERLAP * np.sqrt(
            PROBES / len(self._basis)
        )
        first = np.flatnonzero(possible)[-1] + 1 if possible.any() else 0
        return float(candidates[first]) if first < len(candidates) else np.inf

    def _restart(self, ritz: Array, rotation: Array, residuals: Array) -> None:
        width, used = self.block.shape[1], len(ritz)
        kept = width * (used // width // 2)
        above = max(ritz[self.count - 1], ritz[kept] + EPS64 * ritz[0], np.finfo(np.float64).tiny)
        dropped = self._through_probes(above, ritz[kept:], rotation[:, kept:], residuals[:, kept:])
        self._probes = np.concatenate([self._probes @ rotation[:, :kept], dropped], axis=1)
        for top in range(0, len(self._basis), 4096):
            rows = self._basis[top : top + 4096]
            rows[:, :kept] = rows @ rotation[:, :kept]
        self._projected = np.diag(ritz[:kept])
        inside = rotation[:, :kept].T @ self._vectors[:used]
        self._vectors = np.linalg.qr(np.concatenate([inside, self._vectors[used:]]))[0]


def width_for_one_step(values: Array, count: int, widths: range, tol: float) -> int | None:
    """The least of `widths` at which one step from the PCA of a few rows should be well within `tol`.

    `values` are all the eigenvalues of those rows' Gram. What a block leaves out costs the squares of its
    eigenvalues, less the part of them that comes from having so few rows.
    """
    for width in widths:
        tail = values[width - PROBES :]
        if (tail @ tail - tail.sum() ** 2 / len(tail)) / len(values) <= 0.25 * tol * values[count - 1] ** 2:
            return width
    return None


def _orthonormal(columns: Array, out: Array | None = None) -> Array:
    """Orthonormal to 1e-10; repeat for full accuracy. The small Gram is far quicker than Householder's QR."""
    gram = columns.T @ columns
    norms = np.sqrt(np.maximum(np.diag(gram), np.finfo(np.float64).tiny))
    values, vectors = np.linalg.eigh(gram / norms / norms[:, None])
    if values[0] < 1e-6 * values[-1] or values[-1] <= 0:
        return np.linalg.qr(columns).Q
    return np.matmul(columns, vectors / norms[:, None] / np.sqrt(values), out=out)
