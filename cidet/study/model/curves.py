"""Every DET curve of a fit: by group and attack, from the model and from the answers."""

from collections.abc import Iterator

import numpy as np

from cidet.study.model.design import Design
from cidet.study.model.det import Det, Levels, rating_det, swept_det
from cidet.study.model.inference import Inference
from cidet.study.model.likelihood import SD_STIMULUS, loadings
from cidet.study.model.links import Link

TYPICAL, CROWD, OBSERVED = "typical", "crowd", "observed"

Key = tuple[str | None, str | None, str]  # group, attack, who; None stands for all


def model_curves(design: Design, inference: Inference, link: Link) -> Iterator[tuple[Key, Det]]:
    """Over all attacks, each weighs as much as it had trials."""
    parameters = inference.point.parameters
    sds = np.hypot(np.linalg.norm(loadings(parameters), axis=1), parameters[SD_STIMULUS])
    by_covariates = _covariate_shifts(design, parameters)
    for index, group in enumerate(design.groups):
        heard = design.attacks_of(group)
        target = inference.value(design.row("b", group) + design.row("d", group))
        levels = np.array([inference.value(design.row("b", group, [each])) for each in heard])
        n_trials = design.n_trials[index, [design.attacks.index(each) for each in heard]]
        selections: dict[str | None, slice] = {None: slice(None)}
        if design.attack_column:
            selections |= {attack: slice(at, at + 1) for at, attack in enumerate(heard)}
        members = by_covariates[design.group_of == index]
        for who, shifts, sd in [(TYPICAL, np.zeros((1, 2)), (0, 0)), (CROWD, members, sds)]:
            targets = _mixture(np.array([target]), np.ones(1), shifts.sum(axis=1), sd[1])
            for attack, chosen in selections.items():
                others = _mixture(levels[chosen], n_trials[chosen], shifts[:, 0], sd[0])
                yield (group, attack, who), swept_det(link, targets, others)


def _covariate_shifts(design: Design, parameters: np.ndarray) -> np.ndarray:
    """(listeners, 2): what their covariates add to b and to d."""
    terms = range(len(design.terms))
    slopes = [[design.slope_row(each, term) @ parameters for each in "bd"] for term in terms]
    return design.attributes @ np.reshape(slopes, (-1, 2))


def _mixture(levels: np.ndarray, counts: np.ndarray, shifts: np.ndarray, sd: float) -> Levels:
    distinct, n_listeners = np.unique(shifts.round(3), return_counts=True)
    shares = np.outer(counts, n_listeners).ravel()
    return Levels(np.add.outer(levels, distinct).ravel(), shares / shares.sum(), float(sd))


def observed_curves(design: Design, ratings: np.ndarray) -> Iterator[tuple[Key, Det]]:
    """The pooled decisions as the operating point, on the ratings' curve if there is one."""
    group_of_trial = design.group_of[design.listener]
    groups: dict[str | None, np.ndarray] = {
        group: np.flatnonzero(group_of_trial == index) for index, group in enumerate(design.groups)
    }
    if len(groups) > 1:
        groups[None] = np.arange(len(ratings))
    for group, rows in groups.items():
        targets, others = (rows[design.truth[rows] == truth] for truth in (1, 0))
        selections: dict[str | None, np.ndarray] = {None: others}
        for index, name in enumerate(design.attacks if design.attack_column else []):
            selections[name] = others[design.attack[others] == index]
        for attack, chosen in selections.items():
            if not len(chosen):
                continue
            point = design.response[chosen].mean(), 1 - design.response[targets].mean()
            rated = np.concatenate([each[~np.isnan(ratings[each])] for each in (targets, chosen)])
            if 0 < design.truth[rated].sum() < len(rated):
                curve = rating_det(ratings[rated], design.truth[rated])
            else:
                curve = Det(np.empty(0), np.empty(0), np.nan)
            yield (group, attack, OBSERVED), curve._replace(operating_point=point)
