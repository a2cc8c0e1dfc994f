"""Laplace's approximation with Fisher weights in the determinant, as lme4 has it."""

import numpy as np

from cidet.study.model.likelihood import Cells, Point, loading_derivatives
from cidet.study.model.links import Link
from cidet.study.model.modes import ModeFinder, invert, shift, solve

_DIFFERENCE_STEP = 1e-5


class Laplace:
    def __init__(self, cells: Cells, link: Link) -> None:
        self._cells, self._link, self._find_mode = cells, link, ModeFinder(cells, link)

    def __call__(self, parameters: np.ndarray) -> Point:
        cells, mode = self._cells, self._find_mode(parameters)
        factors, terms = mode.factors, mode.terms
        weights, weight_slopes = self._link.fisher_weights(mode.level, cells.n)
        inverse = invert(factors, weights)

        # For each factor (effects, cells): the covariance of a cell's effects with its level.
        covariances = [
            np.einsum("cij,jc->ic", blocks[factor.member], factor.loading)
            for factor, blocks in zip(factors, inverse.blocks, strict=True)
        ]
        if inverse.crossed is not None:
            covariances[0] += np.einsum("cij,jc->ic", inverse.crossed, factors[1].loading)
            covariances[1] += np.einsum("cij,ic->jc", inverse.crossed, factors[0].loading)
        variances = (np.vstack(covariances) * np.vstack([f.loading for f in factors])).sum(axis=0)

        # The determinant moves with the levels, and so with the mode: one adjoint solve covers it.
        by_weights = -weight_slopes * variances / 2
        pulls = [factor.gather(by_weights) for factor in factors]
        adjoints = solve(factors, terms.curvature, pulls, rtol=1e-9)
        by_level = terms.slope + by_weights - terms.curvature * shift(factors, adjoints)
        by_loading = [
            by_level * effects[f.member].T + terms.slope * adjoint[f.member].T - weights * spread
            for f, effects, adjoint, spread in zip(
                factors, mode.effects, adjoints, covariances, strict=True
            )
        ]
        by_listener_loading = [by_loading[0][0] @ (1 - cells.truth), *by_loading[0] @ cells.truth]
        by_spread = np.array(by_listener_loading) @ loading_derivatives(parameters)[0]
        by_spread[-1] = sum(each.sum() for each in by_loading[1:])
        gradient = np.concatenate([by_level @ cells.design, by_spread])
        return Point(parameters, mode.log_density - inverse.log_determinant / 2, gradient, None)

    def with_information(self, point: Point, basis: np.ndarray) -> Point:
        """Differences of the exact gradient, within the span of an orthonormal basis."""
        moved = [self(point.parameters + _DIFFERENCE_STEP * each).gradient for each in basis.T]
        within = (point.gradient - np.array(moved)) @ basis / _DIFFERENCE_STEP
        return point._replace(information=basis @ (within + within.T) @ basis.T / 2)
