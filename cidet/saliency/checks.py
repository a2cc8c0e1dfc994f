"""Tests of a map that do not rely on the gradients behind it."""

import copy
from dataclasses import replace
from enum import IntEnum

import numpy as np
import torch
from scipy.ndimage import label

from cidet.models import Detector
from cidet.saliency.explanation import Explanation, Method, explain
from cidet.saliency.probe import Probe
from cidet.saliency.regions import SMALLEST_REGION_CELLS, cell_ranks

DELETED_SHARES = (0.05, 0.1, 0.2, 0.3, 0.5)
MOST_LEFT_OF_A_LOST_EFFECT = 0.5


class Fate(IntEnum):
    """What the implant does to a cell of the original audio."""

    NEVER_SALIENT = 0
    STILL_COUNTS = 1
    LOST = 2
    UNCONFIRMED = 3  # left the mask, but occlusion does not agree that it is lost
    NEWLY_SALIENT = 4


def deletion_drops(probe: Probe, explained: Explanation, seed: int) -> dict[str, list[float]]:
    """The fall in score at each of DELETED_SHARES, by salience and by the same regions shuffled."""
    rng = np.random.default_rng(seed)
    densities, regions = np.unique(explained.xrai, return_inverse=True)
    shuffled = rng.permutation(densities)[regions]
    noise = rng.standard_normal(shuffled.shape)
    orders = explained.ranks, cell_ranks(shuffled, noise, probe.plane.sounding)
    masks = [ranks < share for ranks in orders for share in DELETED_SHARES]
    salient, random = _drops(probe, explained, masks).reshape(len(orders), -1).tolist()
    return {"salient": salient, "random": random}


def with_shuffled_weights(detector: Detector, seed: int) -> Detector:
    """A copy in which each layer has its own weights in a random order."""
    shuffled, generator = copy.deepcopy(detector), torch.Generator().manual_seed(seed)
    for weights in (parameter.data for parameter in shuffled.parameters()):
        order = torch.randperm(weights.numel(), generator=generator)
        weights.copy_(weights.flatten()[order].view_as(weights))
    return shuffled


def overlap_with(
    other: Detector, probe: Probe, explained: Explanation, method: Method
) -> tuple[float, float]:
    """The mask's IoU with that of another detector in the probe's place, and chance."""
    swapped = copy.copy(probe)
    swapped.detector = other
    alike = replace(method, name=explained.method, max_steps=method.steps)
    mask = explain(swapped, alike).mask
    both, areas = (mask & explained.mask).sum(), mask.sum() + explained.mask.sum()
    by_chance = mask.sum() * explained.mask.sum() / probe.plane.sounding.sum()
    return float(both / (areas - both)), float(by_chance / (areas - by_chance))


def fates(before: Probe, clean: Explanation, through: Probe, implanted: Explanation) -> np.ndarray:
    """Each cell's Fate, over the frames that both planes have.

    Steering and other switches in an implant pass no gradient, so leaving the mask proves nothing.
    A region is lost if occluding it lowers the clean score, and moves the score behind the implant
    less than half as far, each as a share of its own range.
    """
    frames = min(clean.mask.shape[1], implanted.mask.shape[1])
    was, still_is = clean.mask[:, :frames], implanted.mask[:, :frames]
    fate = np.select(
        [was & still_is, was, still_is], [Fate.STILL_COUNTS, Fate.UNCONFIRMED, Fate.NEWLY_SALIENT]
    )
    pieces, _ = label(fate == Fate.UNCONFIRMED)
    # Slivers have no measurable effect alone, so they are tested together.
    pieces[(pieces > 0) & (np.bincount(pieces.ravel())[pieces] < SMALLEST_REGION_CELLS)] = -1
    regions = [pieces == number for number in np.unique(pieces) if number]
    effects = _drops(before, clean, regions) / (clean.attribution.score_range or 1)
    helpful = [region for region, effect in zip(regions, effects, strict=True) if effect > 0]
    remains = _drops(through, implanted, helpful) / (implanted.attribution.score_range or 1)
    for region, effect, left in zip(helpful, effects[effects > 0], remains, strict=True):
        if abs(left) < MOST_LEFT_OF_A_LOST_EFFECT * effect:
            fate[region] = Fate.LOST
    return fate.astype(np.uint8)


def _drops(probe: Probe, explained: Explanation, masks: list[np.ndarray]) -> np.ndarray:
    frames = explained.mask.shape[1]
    widened = (np.pad(mask, [(0, 0), (0, frames - mask.shape[1])]) for mask in masks)
    return explained.attribution.score - probe.scores_without(widened)
