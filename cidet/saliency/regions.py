"""XRAI's region step (Kapishnikov et al., ICCV 2019): from scattered attributions to regions."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import isqrt

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_array
from skimage.segmentation import felzenszwalb
from skimage.transform import resize

SMALLEST_REGION_CELLS = 50

# The paper's settings. Its scales suit a square image of this size with values from -1 to 1.
_SCALES = (50, 100, 150, 250, 500, 1200)
_IMAGE_SHAPE = (224, 224)
_SMALLEST_SEGMENT_PIXELS = 150
_DILATION_CELLS = 5

_MOST_MASK_GROWTH = 1.5


def segment(image: np.ndarray) -> csr_array:
    """(cells, segments), 1 where a segment holds a cell. Segments overlap."""
    scaled = 2 * (image.astype(float) - image.min()) / (np.ptp(image) or 1) - 1
    square = resize(scaled, _IMAGE_SHAPE, order=3, mode="constant")
    at_scale = partial(felzenszwalb, square, sigma=0.8, min_size=_SMALLEST_SEGMENT_PIXELS)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        segmentations = list(pool.map(at_scale, _SCALES))
    labels, count = [], 0
    for found in segmentations:
        labels.append(count + resize(found, image.shape, order=0, preserve_range=True).ravel())
        count += found.max() + 1

    # With one bit per segment, a few shifts dilate all of them at once.
    bits = np.zeros((image.size, 8 * -(-count // 64)), np.uint8)
    for label in labels:
        bits[np.arange(image.size), label >> 3] |= (128 >> (label & 7)).astype(np.uint8)
    words = _dilated(bits.view(np.uint64).reshape(*image.shape, -1)).reshape(image.size, -1)
    members = np.flatnonzero(np.unpackbits(words.view(np.uint8)).view(bool))
    starts = np.r_[0, np.bitwise_count(words).sum(1, dtype=np.int64).cumsum()]
    columns = members % (64 * words.shape[1])
    return csr_array((np.ones(len(members)), columns, starts), (image.size, count))


def region_densities(attribution: np.ndarray, segments: csr_array) -> np.ndarray:
    """The XRAI map: each cell gets the mean attribution of the region that it falls to.

    Regions are taken greedily. Each is the still uncovered part of a segment with the highest mean.
    """
    values, by_segment = attribution.ravel().astype(float), segments.tocsc()
    totals, areas = values @ segments, np.diff(by_segment.indptr).astype(float)
    densities, is_free = np.empty_like(values), np.ones(len(values), bool)
    while len(candidates := np.flatnonzero(areas >= SMALLEST_REGION_CELLS)):
        best = candidates[np.argmax(totals[candidates] / areas[candidates])]
        cells = by_segment.indices[by_segment.indptr[best] : by_segment.indptr[best + 1]]
        cells = cells[is_free[cells]]
        densities[cells], is_free[cells] = values[cells].mean(), False
        covered = segments[cells]
        totals -= np.bincount(
            covered.indices, values[cells].repeat(np.diff(covered.indptr)), len(totals)
        )
        areas -= np.bincount(covered.indices, minlength=len(areas))
    if is_free.any():
        densities[is_free] = values[is_free].mean()
    return densities.reshape(attribution.shape)


def cell_ranks(densities: np.ndarray, attribution: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Each cell's place, as the share of `counted` cells that come before it; 1 if not counted.

    Within a region, cells follow their smoothed attribution, so that any area can be met exactly.
    """
    nearby = gaussian_filter(attribution, _DILATION_CELLS)
    order = np.lexsort((-nearby[counted], -densities[counted]))
    ranks = np.ones(densities.shape)
    ranks[counted] = np.argsort(order) / len(order)
    return ranks


def top_mask(densities: np.ndarray, ranks: np.ndarray, share: float) -> np.ndarray:
    """The most salient `share` of the counted cells, and the rest of the last region in it.

    A last region so large that it would swamp the mask is cut instead.
    """
    exact = ranks < share
    whole = (densities >= densities[exact].min(initial=np.inf)) & (ranks < 1)
    return whole if whole.sum() <= _MOST_MASK_GROWTH * exact.sum() else exact


def _dilated(words: np.ndarray) -> np.ndarray:
    """The union of (rows, columns, words) bit sets over a disc around each cell."""
    widened = [words]  # by 0, 1, 2... columns each way
    for _ in range(_DILATION_CELLS):
        widened.append(widened[-1].copy())
        widened[-1][:, 1:] |= widened[-2][:, :-1]
        widened[-1][:, :-1] |= widened[-2][:, 1:]
    union = widened[-1]
    for shift in range(1, _DILATION_CELLS + 1):
        chord = widened[isqrt(_DILATION_CELLS**2 - shift**2)]
        union[shift:] |= chord[:-shift]
        union[:-shift] |= chord[shift:]
    return union
