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


class Attribution(NamedTuple):
    cells: np.ndarray  # (bands, frames)
    score: float
    baseline_score: float
    score_range: float  # over all the versions of the clip that were scored
    steps: int  # versions scored, beyond those two
    completeness_error: float | None = None  # as a share of `score_range`


def integrated_gradients(probe: Probe, steps: int, max_steps: int, max_error: float) -> Attribution:
    """The midpoint rule. Steps are tripled, which keeps the earlier ones, until it is complete."""
    score, baseline_score = _end_scores(probe)
    seen = [score, baseline_score]

    def recorded(presence: Tensor) -> Tensor:
        scores = probe(presence)
        seen[:] = np.min([*seen, *scores.tolist()]), np.max([*seen, *scores.tolist()])
        return scores

    def shifted_by(offset: float) -> np.ndarray:
        start = probe.plane.clip.new_full((1, *probe.plane.sounding.shape), offset)
        cells = IntegratedGradients(recorded).attribute(
            start + 1,
            baselines=start,
            n_steps=steps,
            method="riemann_middle",
            internal_batch_size=probe.batch_size,
        )
        return cells[0].double().cpu().numpy()

    with full_precision(probe.plane.clip.device), _recurrences_unlocked(probe.detector):
        cells = shifted_by(0)
        while True:
            score_range = float(np.ptp(seen))
            error = abs(cells.sum() - (score - baseline_score)) / (score_range or 1)
            if not error > max_error or 3 * steps > max_steps:
                return Attribution(cells, score, baseline_score, score_range, steps, float(error))
            cells = (cells + shifted_by(-1 / (3 * steps)) + shifted_by(1 / (3 * steps))) / 3
            steps *= 3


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
