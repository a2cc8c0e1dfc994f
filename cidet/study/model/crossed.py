"""Linear algebra for listeners crossed with stimuli, whose precision is sparse."""

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, lapack
from scipy.sparse.linalg import LinearOperator, cg

from cidet.study.model.modes import Factor, Inverse, invert_blocks, shift

_CHUNK_VALUES = 2**19


def solve_crossed(
    factors: list[Factor], weights: np.ndarray, sides: list[np.ndarray], rtol: float
) -> list[np.ndarray]:
    """Conjugate gradients, preconditioned by each member's own block."""
    inverses = [invert_blocks(factor.precision(weights))[0] for factor in factors]

    def split(vector: np.ndarray) -> list[np.ndarray]:
        parts = np.split(vector, [sides[0].size])
        return [part.reshape(side.shape) for part, side in zip(parts, sides, strict=True)]

    def multiply(vector: np.ndarray) -> np.ndarray:
        weighted = weights * shift(factors, split(vector))
        return vector + np.concatenate([f.gather(weighted) for f in factors], axis=None)

    def precondition(vector: np.ndarray) -> np.ndarray:
        pairs = zip(inverses, split(vector), strict=True)
        return np.concatenate([np.einsum("mij,mj->mi", *pair) for pair in pairs], axis=None)

    side = np.concatenate(sides, axis=None)
    matrix, preconditioner = (
        LinearOperator((side.size, side.size), each, dtype=float)
        for each in (multiply, precondition)
    )
    return split(cg(matrix, side, rtol=rtol, atol=1e-12, M=preconditioner)[0])


def invert_crossed(factors: list[Factor], weights: np.ndarray) -> Inverse:
    """Eliminates the factor with more effects, which leaves a small dense Schur complement."""
    listeners, stimuli = factors
    keeps_stimuli = stimuli.size < 2 * listeners.size
    gone, kept = (listeners, stimuli) if keeps_stimuli else (stimuli, listeners)
    n_gone, n_kept = len(gone.loading), len(kept.loading)  # effects per member

    gone_blocks, log_determinant = invert_blocks(gone.precision(weights))
    coupling = _as_matrix(gone, weights).T @ _as_matrix(kept, 1.0)
    regression = (_block_diagonal(gone_blocks) @ coupling).tocsr()
    schur = (_block_diagonal(kept.precision(weights)) - coupling.T @ regression).toarray()
    root = cholesky(schur, lower=True, overwrite_a=True, check_finite=False)
    log_determinant += 2 * np.log(root.diagonal()).sum()
    lower = lapack.dpotri(root, lower=True)[0]
    kept_inverse = np.ascontiguousarray(lower + np.tril(lower, -1).T)
    kept_blocks = np.einsum("mimj->mij", kept_inverse.reshape(kept.size, n_kept, -1, n_kept))

    # The block between the factors is dense, so it is formed in strips and sampled at the cells.
    crossed = np.empty((len(weights), n_gone, n_kept))
    order = np.argsort(gone.member, kind="stable")
    n_members = max(1, _CHUNK_VALUES // (n_gone * len(schur)))
    for start in range(0, gone.size, n_members):
        strip = regression[start * n_gone : (start + n_members) * n_gone] @ kept_inverse
        rows = order[slice(*np.searchsorted(gone.member, [start, start + n_members], sorter=order))]
        by_member = strip.reshape(-1, n_gone, kept.size, n_kept)
        crossed[rows] = -by_member[gone.member[rows] - start, :, kept.member[rows]]

    # From the eliminated factor's own rows of precision @ inverse = identity.
    through_kept = np.einsum("cij,jc->ic", crossed, kept.loading * weights)
    taken = np.stack([gone.gather(row) for row in through_kept], axis=-1)
    gone_blocks = gone_blocks @ (np.eye(n_gone) - taken)
    if keeps_stimuli:
        return Inverse(log_determinant, [gone_blocks, kept_blocks], crossed)
    return Inverse(log_determinant, [kept_blocks, gone_blocks], crossed.transpose(0, 2, 1))


def _as_matrix(factor: Factor, weights: np.ndarray | float) -> sparse.csr_array:
    n_effects, n_cells = factor.loading.shape
    columns = factor.member[:, None] * n_effects + np.arange(n_effects)
    starts = np.arange(n_cells + 1) * n_effects
    values = (factor.loading * weights).T.ravel()
    return sparse.csr_array((values, columns.ravel(), starts), (n_cells, factor.size * n_effects))


def _block_diagonal(blocks: np.ndarray) -> sparse.csr_array:
    positions = np.arange(len(blocks) + 1)
    return sparse.bsr_array((blocks, positions[:-1], positions)).tocsr()
