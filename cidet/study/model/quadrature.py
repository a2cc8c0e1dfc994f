"""The likelihood by adaptive Gauss-Hermite quadrature, with its gradient and Hessian.

Non-targets depend on z0 alone, and so do the first coordinates of the nodes. Their cells, one
for each attack, therefore need one row of the grid; only the target cell needs all of it.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from cidet.study.model.likelihood import SD_B, Cells, Point, loading_derivatives, loadings
from cidet.study.model.links import Link
from cidet.study.model.modes import ModeFinder

_CHUNK_VALUES = 2**14  # keeps the temporaries in the cache


class Integrals(NamedTuple):
    """For each listener, by the levels of their cells and then the three loadings."""

    loglik: np.ndarray
    gradient: np.ndarray  # (listeners, cells + 3)
    information: np.ndarray  # (listeners, cells + 3, cells + 3)


class Quadrature:
    def __init__(self, cells: Cells, link: Link) -> None:
        self._cells, self._link, self._find_mode = cells, link, ModeFinder(cells, link)

    def __call__(self, parameters: np.ndarray, n_nodes: int) -> Point:
        return self.total(parameters, self.integrals(parameters, n_nodes))

    def integrals(self, parameters: np.ndarray, n_nodes: int) -> Integrals:
        cells, loading = self._cells, loadings(parameters)
        mode = self._find_mode(parameters, tolerance=0.02)  # it only places the nodes
        precision = mode.factors[0].precision(mode.terms.curvature)
        level, yes, n = (
            each.reshape(cells.n_listeners, -1)
            for each in (cells.design @ parameters[:SD_B], cells.yes, cells.n)
        )
        arrays = level, yes, n, mode.effects[0], precision
        size = max(1, _CHUNK_VALUES // (n_nodes * max(n_nodes, level.shape[1])))
        parts = [
            _integrate(self._link, loading, n_nodes, *(each[at : at + size] for each in arrays))
            for at in range(0, cells.n_listeners, size)
        ]
        return Integrals(*map(np.concatenate, zip(*parts, strict=True)))

    def total(self, parameters: np.ndarray, integrals: Integrals) -> Point:
        """Sum over listeners, and change to the model's parameters."""
        design, (loglik, gradient, information) = self._cells.design, integrals
        first, second = loading_derivatives(parameters)
        by_loading = gradient[:, -3:].sum(axis=0)
        by_listener = design.reshape(len(loglik), -1, design.shape[1])
        fixed = design.T @ (information[:, :-3, :-3] @ by_listener).reshape(design.shape)
        mixed = design.T @ information[:, :-3, -3:].reshape(-1, 3) @ first
        spread = first.T @ information[:, -3:, -3:].sum(axis=0) @ first - second.T @ by_loading
        return Point(
            parameters,
            float(loglik.sum()),
            np.concatenate([gradient[:, :-3].ravel() @ design, by_loading @ first]),
            np.block([[fixed, mixed], [mixed.T, spread]]),
        )


@cache
def normal_nodes(n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for a mean over the standard normal distribution."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(n_nodes)
    return nodes, weights / weights.sum()


def _integrate(link: Link, loading: np.ndarray, n_nodes: int, *listeners: np.ndarray) -> Integrals:
    level, yes, n, centre, precision = listeners
    nodes, weights = normal_nodes(n_nodes)
    log_weights = np.log(weights) + nodes**2 / 2

    # z0 follows its marginal around the mode, and z1 its conditional given z0.
    lean = precision[:, 0, 1:] / precision[:, 1, 1:]
    width0 = (precision[:, 0, :1] - lean * precision[:, 0, 1:]) ** -0.5
    width1 = precision[:, 1, 1:] ** -0.5
    z0 = centre[:, :1] + width0 * nodes  # (listeners, nodes)
    z1 = (centre[:, 1:] - lean * width0 * nodes)[..., None] + (width1 * nodes)[:, None]

    others = link.terms(  # (listeners, cells - 1, nodes)
        level[:, :-1, None] + (loading[0, 0] * z0)[:, None], yes[:, :-1, None], n[:, :-1, None]
    )
    target = link.terms(  # (listeners, nodes, nodes)
        (level[:, -1:] + loading[1, 0] * z0)[..., None] + loading[1, 1] * z1,
        yes[:, -1:, None],
        n[:, -1:, None],
    )
    by_row = others.loglik.sum(axis=1) + log_weights - z0**2 / 2
    log_mass = target.loglik + (log_weights - z1**2 / 2) + by_row[..., None]
    peak = log_mass.max(axis=(1, 2), keepdims=True)
    mass = np.exp(log_mass - peak)
    row_mass = mass.sum(axis=2) + 1e-300
    evidence = row_mass.sum(axis=1, keepdims=True)
    loglik = (peak[:, 0] + np.log(evidence * width0 * width1))[:, 0]

    def given_z0(values: np.ndarray) -> np.ndarray:
        return np.einsum("lij,lij->li", mass, values) / row_mass

    # Louis's identity: information = mean curvature - variance of the score, over the effects.
    # That variance is the variance between rows of the grid, plus the mean within them.
    slope, slope_z1 = given_z0(target.slope), given_z0(target.slope * z1)
    scores = np.stack([slope, z0 * others.slope.sum(axis=1), z0 * slope, slope_z1], axis=1)
    scores = np.concatenate([others.slope, scores], axis=1)  # (listeners, cells + 3, nodes)
    posterior = row_mass / evidence
    gradient = np.einsum("lck,lk->lc", scores, posterior)
    deviations = scores - gradient[..., None]
    information = -(deviations * posterior[:, None]) @ deviations.transpose(0, 2, 1)

    net = target.curvature - target.slope**2
    net_z1 = net * z1
    plain = given_z0(net) + slope**2
    by_z1 = given_z0(net_z1) + slope * slope_z1
    by_z1_z1 = given_z0(net_z1 * z1) + slope_z1**2
    moments = [plain, plain * z0, by_z1, plain * z0**2, by_z1 * z0, by_z1_z1]
    block = np.einsum("mlk,lk->lm", moments, posterior)[:, [[0, 1, 2], [1, 3, 4], [2, 4, 5]]]
    of_target = np.array([-4, -2, -1])  # its level and its two loadings
    information[:, of_target[:, None], of_target] += block

    powers = np.stack([posterior, posterior * z0, posterior * z0**2], axis=-1)
    curvatures, each = others.curvature @ powers, np.arange(level.shape[1] - 1)
    information[:, each, each] += curvatures[..., 0]
    information[:, each, -3] += curvatures[..., 1]
    information[:, -3, each] += curvatures[..., 1]
    information[:, -3, -3] += curvatures[..., 2].sum(axis=1)
    return Integrals(loglik, gradient, information)
