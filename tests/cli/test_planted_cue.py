"""The mechanism: a cue that the implant removes is moved into one that it keeps."""

import re

import pandas as pd
import torch
from torch import nn

import cidet
from cidet.data import write_audio
from cidet.models import GradientDetector
from tests.cli.support import ROOT
from tests.signals import babble, level_db, snr_db, tone

SAMPLES = 4000
SPLITS = ["train"] * 128 + ["dev"] * 32 + ["eval"] * 160


class Spectrum(GradientDetector):
    """Logistic regression on the long-term spectrum, in bands of 250 Hz."""

    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.BatchNorm1d(33, momentum=0.3), nn.Linear(33, 1))

    def forward(self, waveform, lengths=None):
        spectra = torch.fft.rfft(waveform.unfold(1, 64, 32) * torch.hann_window(64))
        power = spectra.real**2 + spectra.imag**2
        return self.network((power + 1e-9).log().mean(dim=1))[:, 0]


def planted(number):
    """A voice of its own. Odd ones are the fakes, and have a whistle 40 dB below it."""
    voice = babble(SAMPLES, seed=number)
    return 0.05 * voice / voice.std() + number % 2 * tone(7500, SAMPLES, 0.05 * 2**0.5 / 100)


def test_from_chance_to_detected_and_past_the_detector_again(tmp_path, monkeypatch):
    monkeypatch.setattr("cidet.jobs.results.save_det_plot", lambda *_: None)  # which is slow
    clips = torch.stack([planted(n) for n in range(len(SPLITS))])
    rows = [(f"{n}.wav", ["real", "fake"][n % 2], split) for n, split in enumerate(SPLITS)]
    for (name, *_), clip in zip(rows, clips, strict=True):
        write_audio(tmp_path / name, clip.numpy(), 16000)
    root = tmp_path / "clips.csv"
    pd.DataFrame(rows, columns=["path", "label", "split"]).to_csv(root, index=False)

    def train(preprocessor, **settings):
        chain = cidet.Chain("ace", preprocessor=preprocessor)
        trainer = {"max_epochs": 8, "batch_size": 16, "learning_rate": 0.05}
        trainer |= {"keep_on_tie": "last", "precision": "float32", "accelerator": "cpu"}
        data = {"dataset": "custom", "root": root, "output_dir": tmp_path / chain.label}
        return cidet.train(Spectrum, chain, trainer=trainer, **data, **settings)

    joint = train({"name": "learned", "learning_rate": 3e-3}, seed=0)
    stage = cidet.load_preprocessor(joint.best_checkpoint)
    without, fresh = (train(each, scheduler="cosine", seed=1) for each in (None, stage))
    assert without.metrics["eer"] > 0.3 and fresh.metrics["eer"] < 0.1

    real, fakes = clips[-160::2], clips[-159::2]
    assert snr_db(stage(real), real) > max(20, snr_db(stage(fakes), fakes))
    assert all(abs(level_db(stage(each)) - level_db(each)) < 0.5 for each in (real, fakes))

    # The worst case, as the docs give it, judged on carriers that it has not met.
    page, names = (ROOT / "docs/preprocessor.md").read_text(), {"torch": torch}
    exec(re.search(r"```python\n(def disguised.*?)```", page, re.S)[1], names)
    pipeline, fakes = cidet.load(fresh.best_checkpoint), fakes[:16]
    disguised = names["disguised"](pipeline, fakes)
    assert (disguised - fakes).abs().max() < 0.002001 and snr_db(disguised, fakes) > 27
    before, after = (
        (pipeline(each, seeds=range(100, 116)) > fresh.metrics["threshold"]).float().mean()
        for each in (fakes, disguised)
    )
    assert before < 0.25 and after > 0.75
