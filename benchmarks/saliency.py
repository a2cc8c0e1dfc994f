"""The peer is the `saliency` package. End to end it explains the original AASIST on the same plane,
with the same baseline and number of steps. The commands are timed from start to exit, with every
view, check and figure, and with occlusion wherever a clip needs it. They take many minutes.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import CIDET, Bench
from benchmarks.inputs import speech
from benchmarks.table import Row
from benchmarks.timing import Result, Step

_CROP_S = 4.0375
_QUICK_JOB = ["clips=1", "method=gradients", "steps=2", "max_steps=2", "deletion=false"]


def region_step(seconds: float, is_peer: bool) -> Step:
    import torch
    from saliency.core import XRAI

    from cidet.saliency.probe import Plane
    from cidet.saliency.regions import region_densities, segment

    image = Plane(torch.from_numpy(speech(1, seconds)[0]), 16000, None).mel_db
    attribution = np.random.default_rng(0).standard_normal(image.shape)
    if is_peer:
        return lambda: XRAI().GetMask(image, None, base_attribution=attribution)
    return lambda: region_densities(attribution, segment(image))


def explain_step(steps: int) -> Step:
    import torch

    from cidet.allocator import reuse_large_allocations
    from cidet.models import build_detector
    from cidet.saliency import Method, Probe, explain

    reuse_large_allocations()
    detector = build_detector({"architecture": "aasist"}).eval().requires_grad_(False)
    clip = torch.from_numpy(speech(1, _CROP_S)[0])
    method = Method("gradients", steps=steps, max_steps=steps)
    return lambda: explain(Probe(detector, clip, "bonafide"), method)


def package_step(checkout: Path, steps: int) -> Step:
    import torch
    from saliency.core import INPUT_OUTPUT_GRADIENTS, XRAI, IntegratedGradients

    from benchmarks.originals import aasist_model
    from cidet.saliency.probe import Plane

    model = aasist_model(checkout).eval().requires_grad_(False)
    plane = Plane(torch.from_numpy(speech(1, _CROP_S)[0]), 16000, None)

    def gradients(batch: np.ndarray, **_: Any) -> dict[str, np.ndarray]:
        presence = torch.from_numpy(batch).float().requires_grad_()
        model(plane.sound(presence))[1][:, 1].sum().backward()
        return {INPUT_OUTPUT_GRADIENTS: np.asarray(presence.grad)}

    def step() -> object:
        found = IntegratedGradients().GetMask(np.ones_like(plane.mel_db), gradients, x_steps=steps)
        return XRAI().GetMask(plane.mel_db, None, base_attribution=found)

    return step


def rows(bench: Bench) -> Iterator[Row]:
    for seconds in bench.size([1.0, 4.0, 10.0], [0.5]):
        ours, peer = (bench.call(region_step, seconds, is_peer) for is_peer in (False, True))
        yield Row(f"XRAI's region step, {seconds:g} s", ours, "saliency", peer, 10)
    steps = bench.size(16, 2)
    ours = bench.call(explain_step, steps)
    peer = bench.original("aasist", package_step, steps, warm_up=False)
    yield Row(f"XRAI of one clip, {steps} steps", ours, "saliency on the original", peer, 4)
    work = "`cidet explain`, published AASIST behind GMT, per clip of A09 and A17"
    yield Row(work, _published_aasist(bench), limit_s=10)
    for simulator in bench.size(["gmt", "none"], ["gmt"]):
        work = f"`cidet explain`, the demo's AIR with `simulator={simulator}`, one thread"
        yield Row(work, _demo_air(bench, simulator), limit_s=180)


def _published_aasist(bench: Bench) -> Result:
    checkout, corpus = bench.checkouts["aasist"], bench.checkouts["asvspoof2019"]
    if not (checkout and corpus):
        return Result(remark="needs --aasist and --asvspoof2019")
    folder = bench.new_folder()
    job = ["detector=aasist", f"weights={checkout / 'models/weights/AASIST.pth'}", "simulator=gmt"]
    job += ["dataset=asvspoof2019", f"dataset.root={corpus}", f"output_dir={folder}"]
    job += bench.size(["attacks=[A09,A17]", "clips=5"], ["attacks=[A09]", *_QUICK_JOB])
    result = bench.command(*CIDET, "explain", *job, "logger=none")
    if result.failed:
        return result
    return result.per(pd.read_csv(folder / "clips.csv")["utterance"].nunique())


def _demo_air(bench: Bench, simulator: str) -> Result:
    """It is trained first, since the number of steps depends on what a detector has learnt."""
    run = bench.new_folder()
    few = [f"sample.{split}={{bonafide:8,per_attack:1}}" for split in ("train", "dev", "eval")]
    job = ["detector=air", f"simulator={simulator}", f"output_dir={run}", "logger=none"]
    trained = bench.command(*CIDET, "train", *job, *bench.size([], [*few, "trainer.max_epochs=1"]))
    if trained.failed:
        return trained
    job = [f"checkpoint={run / 'best.ckpt'}", *bench.size([], ["attacks=[D01]", *_QUICK_JOB])]
    return bench.command(*CIDET, "explain", *job, "logger=none", threads=1)
