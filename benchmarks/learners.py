"""One training or scoring step, written once for cidet's detectors and for the originals."""

from dataclasses import dataclass
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from benchmarks import originals
from benchmarks.inputs import RATE_HZ, speech
from benchmarks.originals import LEARNING_RATE, Learner
from benchmarks.timing import Step

_DISTINCT_BATCHES = 16


@dataclass(frozen=True)
class Work:
    architecture: str
    training: bool
    batch: int
    longest_s: float
    shortest_s: float | None = None  # by default all clips are equally long
    bfloat16: bool = False
    compiled: bool = False
    device: str = "cpu"

    @property
    def size(self) -> str:
        shortest = f"{self.shortest_s:g} to " if self.shortest_s else ""
        return f"{self.batch} x {shortest}{round(self.longest_s, 1):g} s"

    def batches(self) -> list[tuple[Tensor, Tensor]]:
        """Waveforms and lengths. As in a corpus, uneven batches seldom repeat a shape."""
        waveform = torch.from_numpy(speech(self.batch, self.longest_s)).to(self.device)
        spread_s = np.linspace(self.shortest_s or self.longest_s, self.longest_s, self.batch)
        shares = np.random.default_rng(0).uniform(0.95, 1, _DISTINCT_BATCHES)
        batches = []
        for share in shares if self.shortest_s else [1]:
            lengths = torch.tensor(share * spread_s * RATE_HZ).round().long()
            batches.append((waveform[:, : lengths.max()], lengths.to(self.device)))
        return batches

    @property
    def is_bonafide(self) -> Tensor:
        return torch.arange(self.batch, device=self.device) % 2 == 0


def cidet_step(work: Work) -> Step:
    # Imported here, so that they are no part of the originals' memory.
    from cidet.allocator import reuse_large_allocations
    from cidet.models import Clips, GradientDetector, build_detector

    reuse_large_allocations()  # as the commands do
    torch.manual_seed(0)
    detector = build_detector({"architecture": work.architecture}).to(work.device)
    assert isinstance(detector, GradientDetector)
    waveform, lengths = work.batches()[0]
    detector.fit([Clips(waveform, lengths, waveform, [""] * work.batch, work.is_bonafide)])
    optimizers = [each.optimizer for each in detector.schedules(LEARNING_RATE, 1, 1)]
    return _step(Learner(detector, detector, detector.loss, optimizers), work)


def original_step(*checkouts_and_work: object) -> Step:
    *checkouts, work = checkouts_and_work
    assert isinstance(work, Work)
    torch.manual_seed(0)
    return _step(getattr(originals, work.architecture)(*checkouts, work.device), work)


def _step(learner: Learner, work: Work) -> Step:
    batches, is_bonafide = cycle(work.batches()), work.is_bonafide
    learner.model.train(work.training)
    loss_of = learner.loss
    if work.compiled:  # On a CPU it is only tried, and generating code would take minutes.
        loss_of = torch.compile(loss_of, backend="eager" if work.device == "cpu" else "inductor")

    def train() -> None:
        with torch.autocast(work.device, torch.bfloat16, enabled=work.bfloat16):
            loss = loss_of(*next(batches), is_bonafide)
        loss.backward()
        for optimizer in learner.optimizers:
            optimizer.step()
            optimizer.zero_grad()

    score = torch.no_grad()(lambda: learner.score(*next(batches)))
    return finished(train if work.training else score, work.device)


def finished(step: Step, device: str) -> Step:
    """A GPU returns before its work is done."""
    return lambda: (step(), torch.get_device_module(device).synchronize())
