"""AASIST (Jung et al., ICASSP 2022): sinc filters, a residual encoder and graph attention."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from cidet.errors import InputError
from cidet.models.parts.aasist_encoder import POOL_WIDTH, EncoderBlock
from cidet.models.parts.aasist_graph import GraphBackEnd
from cidet.models.parts.aasist_weights import read_published
from cidet.models.parts.crops import LONGEST_CROP_S
from cidet.models.parts.fast_ops import max_of_triples, selu_
from cidet.models.parts.pieces import map_clips
from cidet.models.parts.two_logits import READOUT_DROPOUT, TwoLogitDetector
from cidet.settings import check_count, check_counts, check_number
from cidet.transforms.precision import at_least_float32, full_precision
from cidet.transforms.sinc import SincFilterbank, mel_edges_hz

BAND_COUNT = 70
FILTER_TAPS = 129
ROWS = BAND_COUNT // POOL_WIDTH
SPEECH_BAND_VARIANCE = 5e-5  # about the published weights' value

_PIECE_SAMPLES = 2**16
_MOST_NODES = 1000


class AASIST(TwoLogitDetector):
    """The defaults are the published full-size model and recipe."""

    def __init__(
        self,
        *,
        crop_s: float = 4.0375,
        channels: Sequence[int] = (32, 32, 64, 64, 64, 64),
        branch_width: int = 32,
        spectral_pool_ratio: float = 0.5,
        temporal_pool_ratio: float = 0.7,
        branch_pool_ratio: float = 0.5,
        node_temperature: float = 2.0,
        branch_temperature: float = 100.0,
        bonafide_weight: float = 0.9,
        weight_decay: float = 1e-4,
        final_learning_rate: float = 5e-6,
    ) -> None:
        check_counts("channels", channels)
        node_samples = POOL_WIDTH ** (len(channels) + 1)
        # Batch norm needs two temporal nodes to train on a single clip.
        shortest_samples = FILTER_TAPS - 1 + 2 * node_samples
        # Attention grows with the square of the nodes, and no weight's size bounds it.
        longest_s = min(LONGEST_CROP_S, _MOST_NODES * node_samples / self.sample_rate)
        check_number("crop_s", crop_s, shortest_samples / self.sample_rate, longest_s)
        check_count("branch_width", branch_width)
        check_number("spectral_pool_ratio", spectral_pool_ratio, above=0, at_most=1)
        check_number("temporal_pool_ratio", temporal_pool_ratio, above=0, at_most=1)
        check_number("branch_pool_ratio", branch_pool_ratio, above=0, at_most=1)
        check_number("node_temperature", node_temperature, above=0)
        check_number("branch_temperature", branch_temperature, above=0)
        check_number("weight_decay", weight_decay, at_least=0)
        check_number("final_learning_rate", final_learning_rate, at_least=0)

        super().__init__(crop_s, bonafide_weight)
        self.weight_decay = weight_decay
        self.final_learning_rate = final_learning_rate

        # Pooling by threes would discard the 70th band, so it is never computed.
        edges_hz = mel_edges_hz(BAND_COUNT, self.sample_rate)[: ROWS * POOL_WIDTH + 1]
        self.filterbank = SincFilterbank(edges_hz, FILTER_TAPS, self.sample_rate)
        self.front_norm = nn.BatchNorm2d(1)
        # From PyTorch's start of 1, scores would be meaningless for the first hundred steps.
        self.front_norm.running_var = torch.tensor([SPEECH_BAND_VARIANCE])
        self.encoder = nn.Sequential(*(EncoderBlock(*pair) for pair in pairwise([1, *channels])))
        self.graph = GraphBackEnd(
            spectral_nodes=ROWS,
            node_width=channels[-1],
            branch_width=branch_width,
            spectral_pool_ratio=spectral_pool_ratio,
            temporal_pool_ratio=temporal_pool_ratio,
            branch_pool_ratio=branch_pool_ratio,
            node_temperature=node_temperature,
            branch_temperature=branch_temperature,
        )
        self.dropout = nn.Dropout(READOUT_DROPOUT)
        self.output = nn.Linear(self.graph.embedding_width, 2)

    def logits(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        embedding = self.embed(waveform, lengths)
        with full_precision(waveform.device):
            return self.output(self.dropout(embedding))

    def embed(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch, 5 * branch_width): the input of the output layer."""
        magnitudes = at_least_float32(self.encode(waveform, lengths)).abs()
        # In bfloat16 the gates that rank the nodes would often tie.
        with full_precision(waveform.device):
            return self.graph(temporal=magnitudes.amax(2).mT, spectral=magnitudes.amax(3).mT)

    def encode(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(batch, channels, 23, time): the encoder's output for each clip's crop."""
        crops = self.crop(waveform, lengths)
        if self.training:  # batch statistics tie the clips together
            return self._encode_crops(crops)
        return map_clips(self._encode_crops, crops, _PIECE_SAMPLES)

    def _encode_crops(self, crops: Tensor) -> Tensor:
        with full_precision(crops.device):
            features = selu_(self.front_norm(map_clips(self._band_peaks, crops, _PIECE_SAMPLES)))
        return self.encoder(features)

    def _band_peaks(self, crops: Tensor) -> Tensor:
        """(batch, 1, 23, time): the largest magnitude in each three bands by three samples."""
        magnitudes = self.filterbank(crops).abs()
        return max_of_triples(magnitudes.unflatten(1, (1, ROWS, POOL_WIDTH)).amax(3))

    def schedules(
        self, learning_rate: float, epochs: int, steps_per_epoch: int
    ) -> list[LRScheduler]:
        check_number("learning_rate", learning_rate, above=0)
        if learning_rate < self.final_learning_rate:
            raise InputError(
                f"The learning rate, {learning_rate}, is below the detector setting "
                f"final_learning_rate, {self.final_learning_rate}, that it should decay to."
            )
        adam = torch.optim.Adam(
            self.parameters(), learning_rate, weight_decay=self.weight_decay, fused=True
        )
        floor = self.final_learning_rate / learning_rate

        def cosine(step: int) -> float:
            progress = step / (epochs * steps_per_epoch)
            return floor + (1 - floor) * (1 + math.cos(math.pi * progress)) / 2

        return [LambdaLR(adam, cosine)]

    def load_published(self, path: str | Path) -> None:
        self.load_state_dict(read_published(Path(path), self.state_dict()))


DETECTOR = AASIST
