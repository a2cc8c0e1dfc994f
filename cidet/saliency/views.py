"""One clip's maps without the implant, as heard after it and back through it, and their file."""

import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from cidet.errors import InputError
from cidet.io.files import atomic_path
from cidet.models import Detector
from cidet.saliency.checks import deletion_drops, fates, overlap_with, with_shuffled_weights
from cidet.saliency.explanation import (
    AUTO,
    GRADIENTS,
    OCCLUSION,
    PASSED,
    Explanation,
    Method,
    explain_alike,
)
from cidet.saliency.probe import Probe
from cidet.training.seeds import carrier_seed, derived_seed
from cidet.transforms import Chain

ORIGINAL, HEARD, THROUGH = "original", "heard", "through"
FATE = "fate"


@dataclass(frozen=True, eq=False)
class ClipMaps:
    """Arrays are (bands, frames), and named `<view>_<kind>` or `fate`."""

    trial: dict[str, str]  # utterance, attack, family, label, target
    views: dict[str, dict[str, Any]] = field(default_factory=dict)  # plain values
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def group(self) -> str:
        return "bonafide" if self.trial["label"] == "bonafide" else self.trial["attack"]

    @property
    def methods(self) -> set[str]:
        return {figures["method"] for figures in self.views.values()}

    @property
    def is_averaged(self) -> bool:
        """In every view or in none, so that views differ in neither their clips nor the method."""
        statuses = {figures["status"] for figures in self.views.values()}
        return statuses == {PASSED} and len(self.methods) == 1

    @property
    def sounding(self) -> np.ndarray:
        """In any view: a frame that the implant silences still counts, as not salient."""
        each = [self.arrays[f"{view}_sounding"] for view in self.views]
        frames = max(one.shape[1] for one in each)
        return np.any([np.pad(one, [(0, 0), (0, frames - one.shape[1])]) for one in each], axis=0)

    def save(self, path: Path) -> None:
        about = json.dumps({"trial": self.trial, "views": self.views})
        with atomic_path(path) as scratch:
            np.savez_compressed(scratch, allow_pickle=False, about=about, **self.arrays)

    @classmethod
    def load(cls, path: Path) -> "ClipMaps":
        try:
            with np.load(path) as file:
                arrays = dict(file)
            maps = cls(**json.loads(str(arrays.pop("about"))), arrays=arrays)
            for figures in maps.views.values():  # 0.2.0 stored no method
                has_error = figures["completeness_error"] is not None
                figures.setdefault("method", GRADIENTS if has_error else OCCLUSION)
            return maps
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise InputError(f"{path} is damaged. Delete it, and run the command again.") from error


@dataclass(frozen=True, eq=False)
class View:
    name: str  # ORIGINAL, HEARD or THROUGH
    title: str
    detector: Detector
    chain: Chain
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
    maps, utterance = ClipMaps(trial), trial["utterance"]
    probes = {
        view.name: Probe(
            view.detector,
            clip,
            trial["target"],
            view.chain,
            after_simulator=view.name == HEARD,
            seed=carrier_seed(utterance),
            utterance=utterance,
            is_excerpt=is_excerpt,
        )
        for view in views
    }
    if ORIGINAL in probes and THROUGH in probes:
        plane = probes[ORIGINAL].plane
        if np.array_equal(plane.mel_db, probes[THROUGH].plane.mel_db):
            probes[THROUGH].plane = plane  # so that it is segmented once
    asked = [(probes[view.name], view.method) for view in views]
    found = dict(zip(probes, explain_alike(asked), strict=True))
    for name, probe in probes.items():
        _record(maps, name, probe, found[name])
    if not maps.is_averaged:
        return maps

    seed = derived_seed("checks", utterance)
    shuffled = cache(with_shuffled_weights)  # views share detectors
    for view in views:
        record, probe, explained = maps.views[view.name], probes[view.name], found[view.name]
        if deletes:
            record["deletion"] = deletion_drops(probe, explained, seed)
        if randomises and any(True for _ in view.detector.parameters()):
            record["randomised_iou"], record["chance_iou"] = overlap_with(
                shuffled(view.detector, seed), probe, explained, view.method
            )
    if ORIGINAL in found and THROUGH in found:
        maps.arrays[FATE] = fates(
            probes[ORIGINAL], found[ORIGINAL], probes[THROUGH], found[THROUGH]
        )
    return maps


def is_reusable(stored: ClipMaps, method: Method) -> bool:
    """0.2.0 chose each view's method apart, and never fell back on occlusion."""
    return method.name != AUTO or stored.is_averaged or stored.methods == {OCCLUSION}


def _record(maps: ClipMaps, view: str, probe: Probe, explained: Explanation) -> None:
    plane, figures = probe.plane, explained.attribution._asdict()
    kinds = {"attribution": figures.pop("cells"), "xrai": explained.xrai}
    kinds = {kind: values.astype(np.float32) for kind, values in kinds.items()}
    kinds |= {"mask": explained.mask, "mel_db": plane.mel_db, "sounding": plane.sounding}
    maps.arrays.update({f"{view}_{kind}": values for kind, values in kinds.items()})
    maps.views[view] = {
        "status": explained.status,
        **figures,
        "duration_s": len(plane.clip) / probe.detector.sample_rate,
        "explained_s": plane.duration_s,
        "mask_share": explained.mask.sum() / max(plane.sounding.sum(), 1),
        "method": explained.method,
        "rejected_error": explained.rejected_error,
    }
