"""Explaining one clip without the implant, as heard after it, and back through it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from cidet.models import Detector
from cidet.saliency.checks import deletion_drops, fates, overlap_after_randomising
from cidet.saliency.clip_maps import FATE, HEARD, ORIGINAL, THROUGH, ClipMaps
from cidet.saliency.explanation import PASSED, Method, explain
from cidet.saliency.probe import Probe
from cidet.training.seeds import carrier_seed, derived_seed
from cidet.transforms import Simulator


@dataclass(frozen=True, eq=False)
class View:
    name: str  # ORIGINAL, HEARD or THROUGH
    title: str
    detector: Detector
    simulator: Simulator
    method: Method


def explain_clip(
    views: Sequence[View],
    clip: Tensor,
    trial: dict[str, str],
    *,
    is_excerpt: bool,
    deletes: bool,
    randomises: bool,
) -> ClipMaps:
    maps, passed, utterance = ClipMaps(trial), {}, trial["utterance"]
    for view in views:
        probe = Probe(
            view.detector,
            clip,
            trial["target"],
            view.simulator,
            after_simulator=view.name == HEARD,
            seed=carrier_seed(utterance),
            utterance=utterance,
            is_excerpt=is_excerpt,
        )
        explained = explain(probe, view.method)
        figures = explained.attribution._asdict()
        kinds = {"attribution": figures.pop("cells"), "xrai": explained.xrai}
        kinds = {kind: values.astype(np.float32) for kind, values in kinds.items()}
        kinds |= {"mask": explained.mask, "mel_db": probe.plane.mel_db}
        kinds |= {"sounding": probe.plane.sounding}
        maps.arrays.update({f"{view.name}_{kind}": values for kind, values in kinds.items()})
        figures["duration_s"] = len(clip) / view.detector.sample_rate
        figures["explained_s"] = probe.plane.duration_s
        figures["mask_share"] = explained.mask.sum() / max(probe.plane.sounding.sum(), 1)
        maps.views[view.name] = record = {"status": explained.status, **figures}
        if explained.status != PASSED:
            continue
        passed[view.name], seed = (probe, explained), derived_seed("checks", utterance)
        if deletes:
            record["deletion"] = deletion_drops(probe, explained, seed)
        if randomises and any(True for _ in view.detector.parameters()):
            record["randomised_iou"], record["chance_iou"] = overlap_after_randomising(
                probe, explained, view.method, seed
            )
    if ORIGINAL in passed and THROUGH in passed:
        maps.arrays[FATE] = fates(*passed[ORIGINAL], *passed[THROUGH])
    return maps
