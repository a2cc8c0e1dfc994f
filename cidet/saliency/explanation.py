"""One clip's saliency map, by integrated gradients or by occlusion, and whether to trust it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from captum.attr import IntegratedGradients
from scipy.sparse import csr_array
from torch import Tensor, nn

from cidet.errors import InputError
from cidet.saliency.probe import Probe
from cidet.saliency.regions import cell_ranks, region_densities, top_mask
from cidet.settings import check_choice, check_number
from cidet.transforms.precision import full_precision

PASSED, INCOMPLETE, NO_EFFECT = "passed", "incomplete", "no effect"
AUTO, GRADIENTS, OCCLUSION = "auto", "gradients", "occlusion"

_UNREFINED_SHARE = 0.1  # of the attributions' magnitude, at most


class Attribution(NamedTuple):
    cells: np.ndarray  # (bands, frames)
    score: float
    baseline_score: float
    score_range: float  # over all the versions of the clip that were scored
    steps: int  # versions scored, beyond those two
    completeness_error: float | None = None  # as a share of `score_range`


class _Step(NamedTuple):
    """A stretch of the path from the baseline, at 0, to the clip, at 1."""

    middle: float
    width: float
    score: float  # at its middle
    slope: float  # of the score there: the sum of the gradient
    size: float  # the sum of its magnitudes
    gradient: np.ndarray | None  # kept while the step may still be split


def integrated_gradients(probe: Probe, steps: int, max_steps: int, max_error: float) -> Attribution:
    """The midpoint rule. Until it is complete, steps are split in three, down to 1 / `max_steps`.

    Those that have little gradient, and account for the score's change, are left as they are.
    """
    score, baseline_score = _end_scores(probe)
    cells, path = np.zeros(probe.plane.sounding.shape), []

    def take(middles: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """Adds steps to the path, and gives their slopes."""
        found = _gradients(probe, middles, widths)
        for middle, width, (at, gradient) in zip(middles, widths, found, strict=True):
            cells[:] += width * gradient
            kept = gradient if 3 * steps <= max_steps else None
            sums = gradient.sum(dtype=float), abs(gradient).sum(dtype=float)
            path.append(_Step(middle, width, at, *sums, kept))
        return np.array([step.slope for step in path[-len(middles) :]])

    take((np.arange(steps) + 0.5) / steps, np.full(steps, 1 / steps))
    moved = np.inf  # how far the last splits changed their steps' sums, in all
    while True:
        path.sort(key=lambda step: step.middle)
        middles, widths, scores, slopes, sizes = np.array([step[:-1] for step in path]).T
        scores = np.r_[baseline_score, scores, score]
        score_range = float(np.ptp(scores))
        missed = abs(cells.sum() - (score - baseline_score))
        error, allowed = missed / (score_range or 1), max_error * score_range
        # What is missed from each score to the next.
        gaps = abs(np.diff(scores) - np.convolve(widths * slopes, [0.5, 0.5]))
        # Each further split changes a sum by a third as much, so all of them by half as much, or
        # finds a steep place in one gap. What remains beyond that are jumps of the score.
        is_hopeless = missed - max(moved / 2, gaps.max()) > allowed
        if not error > max_error or 3 * steps > max_steps or is_hopeless:
            return Attribution(cells, score, baseline_score, score_range, len(path), float(error))

        is_wide, shares = _matter(gaps, allowed / 2), widths * sizes
        is_heavy = _matter(shares, _UNREFINED_SHARE * shares.sum())
        split, steps = np.flatnonzero(is_wide[:-1] | is_wide[1:] | is_heavy), 3 * steps
        thirds = widths[split] / 3
        for number, third in zip(split, thirds, strict=True):
            cells -= 2 * third * path[number].gradient
            path[number] = path[number]._replace(width=third)
        sides = [take(middles[split] + side * thirds, thirds) for side in (-1, 1)]
        moved = thirds @ abs(sum(sides) - 2 * slopes[split])


def occlusion(probe: Probe, segments: csr_array) -> Attribution:
    """Each segment's drop in score is spread over its cells; a cell takes its segments' mean."""
    score, baseline_score = _end_scores(probe)
    shape, by_segment = probe.plane.sounding.shape, segments.T.tocsr()
    # Several scales may find the same segment, which is scored once.
    members = [row.tobytes() for row in np.split(by_segment.indices, by_segment.indptr[1:-1])]
    _, distinct, places = np.unique(
        np.array(members, object), return_index=True, return_inverse=True
    )
    masks = (by_segment[[n]].toarray().reshape(shape) > 0 for n in distinct)
    drops = score - probe.scores_without(masks)[places]
    cells = segments @ (drops / segments.sum(0).clip(min=1)) / segments.sum(1)
    score_range = float(np.ptp([score, baseline_score, *(score - drops)]))
    return Attribution(cells.reshape(shape), score, baseline_score, score_range, len(distinct))


def _gradients(
    probe: Probe, middles: np.ndarray, widths: np.ndarray
) -> Iterator[tuple[float, np.ndarray]]:
    """Each step's score and mean gradient. Captum's rule with one point takes the middle."""
    scores: list[float] = []

    def recorded(presence: Tensor) -> Tensor:
        found = probe(presence)
        scores[:] = found.tolist()
        return found

    clip, mean_along = probe.plane.clip, IntegratedGradients(recorded, multiply_by_inputs=False)
    edges = clip.new_tensor(np.array([middles - widths / 2, middles + widths / 2]))
    for batch in edges.split(probe.batch_size, dim=1):
        starts, stops = batch[..., None, None].expand(-1, -1, *probe.plane.sounding.shape)
        with full_precision(clip.device), _recurrences_unlocked(probe.detector):
            gradients = mean_along.attribute(stops, baselines=starts, n_steps=1)
        yield from zip(scores, gradients.cpu().numpy(), strict=True)


def _matter(sizes: np.ndarray, negligible: float) -> np.ndarray:
    """True for all but the smallest, which add up to less than `negligible`."""
    order = np.argsort(sizes)
    return (sizes[order].cumsum() >= negligible)[np.argsort(order)]


@contextmanager
def _recurrences_unlocked(detector: nn.Module) -> Iterator[None]:
    """cuDNN has no backward for a recurrent layer in eval mode. Without dropout, both are alike."""
    layers = nn.ModuleList(
        part for part in detector.modules() if isinstance(part, nn.RNNBase) and not part.dropout
    ).train()
    try:
        yield
    finally:
        layers.eval()


def _end_scores(probe: Probe) -> list[float]:
    everything = np.ones_like(probe.plane.sounding)
    return probe.scores_without([~everything, everything]).tolist()


@dataclass(frozen=True)
class Method:
    name: str = AUTO  # gradients where their map passes, and otherwise occlusion
    top_share: float = 0.3
    steps: int = 16
    max_steps: int = 144
    max_error: float = 0.05

    def __post_init__(self) -> None:
        check_choice("method", self.name, [AUTO, GRADIENTS, OCCLUSION])
        check_number("top_share", self.top_share, above=0, below=1)
        check_number("steps", self.steps, 2, 10_000, whole=True)
        check_number("max_steps", self.max_steps, self.steps, 100_000, whole=True)
        check_number("max_error", self.max_error, above=0, at_most=1)

    def tries_gradients(self, is_differentiable: bool) -> bool:
        if self.name == GRADIENTS and not is_differentiable:
            raise InputError(
                "Part of this detector or simulator passes no gradient, so gradients would miss "
                "what it hears. Use method=occlusion."
            )
        return is_differentiable and self.name != OCCLUSION


@dataclass(frozen=True, eq=False)
class Explanation:
    """All arrays are (bands, frames), like the probe's plane."""

    attribution: Attribution
    xrai: np.ndarray  # the mean attribution of each cell's region
    ranks: np.ndarray  # from 0 for the most salient cell to 1
    mask: np.ndarray
    status: str
    method: str  # GRADIENTS or OCCLUSION
    rejected_error: float | None = None  # the completeness error of gradients that were given up


def explain(probe: Probe, method: Method = Method()) -> Explanation:
    return explain_alike([(probe, method)])[0]


def explain_alike(asked: Sequence[tuple[Probe, Method]]) -> list[Explanation]:
    """Maps that are to be compared, so all by one method: if one needs occlusion, all get it."""
    tried: list[Explanation] = []
    if all(method.tries_gradients(probe.is_differentiable) for probe, method in asked):
        for probe, method in asked:
            tried.append(_explain_by(GRADIENTS, probe, method))
            if method.name == AUTO and tried[-1].status != PASSED:
                break
        else:
            return tried
    found = [_explain_by(OCCLUSION, probe, method) for probe, method in asked]
    if tried:
        failed = len(tried) - 1
        error = tried[failed].attribution.completeness_error
        found[failed] = replace(found[failed], rejected_error=error)
    return found


def _explain_by(name: str, probe: Probe, method: Method) -> Explanation:
    segments = probe.plane.segments
    if name == GRADIENTS:
        found = integrated_gradients(probe, method.steps, method.max_steps, method.max_error)
    else:
        found = occlusion(probe, segments)
    if not np.isfinite([found.score_range, found.cells.sum()]).all():
        raise InputError(f"The detector's score or gradient is not finite for {probe.utterance}.")

    status, counted = PASSED, probe.plane.sounding
    if (found.completeness_error or 0) > method.max_error:
        status = INCOMPLETE
    elif not found.score_range or not found.cells.any():  # any mask would be arbitrary
        status, counted = NO_EFFECT, np.zeros_like(counted)
    xrai = region_densities(found.cells, segments)
    ranks = cell_ranks(xrai, found.cells, counted)
    return Explanation(found, xrai, ranks, top_mask(xrai, ranks, method.top_share), status, name)
