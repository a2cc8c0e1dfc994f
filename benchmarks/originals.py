"""The authors' detectors, loaded from their checkouts, with their own losses and optimisers."""

import json
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest.mock import MagicMock

import torch
import torchaudio
import yaml
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.harness import ORIGINALS

LEARNING_RATE = 1e-4


class Learner(NamedTuple):
    """A detector as the benchmarks drive it, whoever wrote it."""

    model: nn.Module
    score: Callable[[Tensor, Tensor], object]  # of waveforms and lengths
    loss: Callable[[Tensor, Tensor, Tensor], Tensor]  # of those, and which are bona fide
    optimizers: list[torch.optim.Optimizer]


def aasist_model(checkout: Path) -> nn.Module:
    """Untrained. It maps (batch, 64600) to embeddings and logits; bona fide is class 1."""
    config = json.loads((checkout / "config/AASIST.conf").read_text())["model_config"]
    return runpy.run_path(str(checkout / ORIGINALS["aasist"].landmark))["Model"](config)


def aasist(checkout: Path, device: str) -> Learner:
    model = aasist_model(checkout).to(device)
    return _with_cross_entropy(model, lambda waveform: model(waveform)[1], device)


def rawnet2(checkout: Path, device: str) -> Learner:
    source = checkout / ORIGINALS["asvspoof2021"].landmark
    model = _rawnet(source, "model_config_RawNet.yaml", device)
    return _with_cross_entropy(model, model, device)


def btse(checkout: Path, device: str) -> Learner:
    """It caches its segmenter's tokens, so it is handed finished ones."""
    source = checkout / ORIGINALS["btse"].landmark
    sys.path.insert(0, str(source.parent))
    model = _rawnet(source, "configs/model_config_RawNet_Trans_32concat.yaml", device)

    def logits(waveform: Tensor) -> Tensor:
        tokens = torch.randint(3, (len(waveform), waveform.shape[1] // 240 - 1), device=device)
        return model(waveform, tokens, torch.full_like(tokens[:, 0], tokens.shape[1]))[0]

    return _with_cross_entropy(model, logits, device)


def _rawnet(source: Path, config_file: str, device: str) -> nn.Module:
    config = yaml.safe_load((source.parent / config_file).read_text())["model"]
    return runpy.run_path(str(source))["RawNet"](config, device).to(device)


def _with_cross_entropy(
    model: nn.Module, logits: Callable[[Tensor], Tensor], device: str
) -> Learner:
    criterion = nn.CrossEntropyLoss(torch.tensor([0.1, 0.9], device=device))
    return Learner(
        model,
        lambda waveform, _: logits(waveform),
        lambda waveform, _, is_bonafide: criterion(logits(waveform), is_bonafide.long()),
        [torch.optim.Adam(model.parameters(), LEARNING_RATE, weight_decay=1e-4)],
    )


def air(checkout: Path, device: str) -> Learner:
    """Its LFCC is MATLAB code, so samples stand in for finished features at no cost."""
    model = runpy.run_path(str(checkout / ORIGINALS["air"].landmark))["ResNet"](3, 256).to(device)
    one_class = runpy.run_path(str(checkout / "loss.py"))["OCSoftmax"](256, r_fake=0.2).to(device)

    def loss(waveform: Tensor, _: Tensor, is_bonafide: Tensor) -> Tensor:
        features = waveform.unflatten(1, (-1, 160))[:, None, :, :60].mT.contiguous()
        return one_class(model(features)[0], (~is_bonafide).long())[0]

    adam = torch.optim.Adam(model.parameters(), LEARNING_RATE, weight_decay=5e-4)
    return Learner(
        model,
        lambda waveform, lengths: loss(waveform, lengths, lengths > 0),
        loss,
        [adam, torch.optim.SGD(one_class.parameters(), LEARNING_RATE)],
    )


def fastaudio(checkout: Path, speechbrain: Path, device: str) -> Learner:
    """The modules of its YAML file, without augmentation."""
    sys.path.insert(0, str(speechbrain))
    # It needs a GPU, an old torchaudio, and a package that it never uses.
    vars(torchaudio)["set_audio_backend"] = MagicMock()
    Tensor.cuda = lambda tensor: tensor.to(device)  # type: ignore[assignment,method-assign,misc]
    sys.modules["leaf_audio_pytorch"] = MagicMock()
    from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN
    from speechbrain.lobes.models.Xvector import Discriminator
    from speechbrain.processing.features import InputNormalization

    filters = runpy.run_path(str(checkout / ORIGINALS["fastaudio"].landmark))["FastAudio"]
    front_end = filters(requires_grad=True, filter_shape="gaussian")
    normalise = InputNormalization(norm_type="sentence", std_norm=False)
    channels = [512, 512, 512, 512, 1536]
    ecapa = ECAPA_TDNN(40, lin_neurons=256, activation=nn.LeakyReLU, channels=channels)
    head = Discriminator([None, None, 256])
    model = nn.ModuleList([front_end, normalise, ecapa, head]).to(device)

    def score(waveform: Tensor, lengths: Tensor) -> Tensor:
        shares = lengths / waveform.shape[1]
        return head(ecapa(normalise(front_end(waveform), shares), shares)).flatten()

    def loss(waveform: Tensor, lengths: Tensor, is_bonafide: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(score(waveform, lengths), is_bonafide.float())

    def clip_gradients(*_: object) -> None:
        nn.utils.clip_grad_norm_(model.parameters(), 5)

    adam = torch.optim.Adam(model.parameters(), LEARNING_RATE, weight_decay=2e-6)
    adam.register_step_pre_hook(clip_gradients)
    return Learner(model, score, loss, [adam])
