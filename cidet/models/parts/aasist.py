"""AASIST's layers, which the SSL detector has too: the residual block and graph attention.

Nearly all time and memory go to the block. Nodes are (batch, nodes, width) throughout.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cidet.models.parts.cpu.batch_norm import BatchNorm, can_fold, fold
from cidet.models.parts.cpu.convolution import HAS_ONLY_AVX2, Convolution
from cidet.models.parts.cpu.fast_ops import max_of_triples, selu_
from cidet.models.parts.pieces import map_clips, recomputed
from cidet.transforms.pieces import overlapping

POOL_WIDTH = 3
# A multiple of the pool width. The faster the convolutions, the more the cache matters.
_TILE_COLUMNS = 2700 if HAS_ONLY_AVX2 else 1023


NODE_DROPOUT = 0.2
GATE_DROPOUT = 0.3
BRANCH_DROPOUT = 0.2

# Rows of a mixed layer's attention vectors: the number of spectral nodes in the pair.
PAIR_KINDS = ("temporal", "cross", "spectral")


class EncoderBlock(nn.Module):
    """(batch, in_channels, rows, time) to (batch, out_channels, rows, time // 3)."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv1 = Convolution(in_channels, out_channels, (2, 3), padding=(1, 1))
        self.norm = BatchNorm(out_channels)
        self.conv2 = Convolution(out_channels, out_channels, (2, 3), padding=(0, 1))
        self.skip = (
            nn.Identity()
            if in_channels == out_channels
            else Convolution(in_channels, out_channels, (1, 3), padding=(0, 1))
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, features: Tensor) -> Tensor:
        if not can_fold(self.conv1, self.norm):
            return self._merge(self._residual(self.norm(self.conv1(features))), features)
        # With the norm folded an output depends only on nearby inputs, so the work can be split.
        weight, bias = fold(self.conv1, self.norm, features)
        return map_clips(partial(self._by_tiles, weight, bias), features, _TILE_COLUMNS)

    def _by_tiles(self, weight: Tensor, bias: Tensor, features: Tensor) -> Tensor:
        columns = features.shape[-1]
        if features.device.type != "cpu" or columns <= _TILE_COLUMNS:
            return self._folded(weight, bias, features)
        # Cut with channels last, or the tiles' gradients would come back in the slow layout. The
        # convolutions see two columns each way, which one pooled column of margin covers.
        cut = overlapping(features.movedim(1, -1), _TILE_COLUMNS, POOL_WIDTH, POOL_WIDTH, dim=2)
        tiles = []
        for number, tile in enumerate(cut):
            margin = min(number, 1)
            pooled = self._folded(weight, bias, tile.movedim(-1, 1)).movedim(1, -1)
            tiles.append(pooled[:, :, margin : margin + _TILE_COLUMNS // POOL_WIDTH])
        return torch.cat(tiles, dim=2).movedim(-1, 1)

    def _folded(self, weight: Tensor, bias: Tensor, features: Tensor) -> Tensor:
        def residual(features: Tensor) -> Tensor:
            return self._residual(self.conv1.with_weights(features, weight, bias))

        if self.conv1.in_channels == 1:  # the network's largest activation, and its cheapest
            return self._merge(recomputed(residual, features), features)
        return self._merge(residual(features), features)

    def _residual(self, normalised: Tensor) -> Tensor:
        return self.conv2(selu_(normalised))

    def _merge(self, residual: Tensor, features: Tensor) -> Tensor:
        return max_of_triples(residual.add_(self.skip(features)))


class Attention(nn.Module):
    """Each query gathers the nodes, weighted by a score of its element-wise product with each."""

    def __init__(self, in_width: int, width: int, temperature: float, pair_kinds: int = 1) -> None:
        super().__init__()
        self.temperature = temperature
        self.project_pair = nn.Linear(in_width, width)
        self.project_gathered = nn.Linear(in_width, width)
        self.project_query = nn.Linear(in_width, width)
        xavier_std = (2 / (width + 1)) ** 0.5  # of each (width, 1) vector on its own
        self.vectors = nn.Parameter(xavier_std * torch.randn(pair_kinds, width))

    def forward(self, queries: Tensor, nodes: Tensor, pair_kind: Tensor | None = None) -> Tensor:
        """`pair_kind`, (queries, nodes), picks the attention vector of each pair."""
        pairs = self.project_pair(queries[:, :, None] * nodes[:, None]).tanh()
        scores = F.linear(pairs, self.vectors)  # (batch, queries, nodes, kinds)
        if pair_kind is not None:
            scores = scores.gather(-1, pair_kind.expand(scores.shape[:-1])[..., None])
        weights = (scores.squeeze(-1) / self.temperature).softmax(-1)
        return self.project_gathered(weights @ nodes) + self.project_query(queries)


class GraphLayer(nn.Module):
    def __init__(self, width: int, temperature: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(NODE_DROPOUT)
        self.attention = Attention(width, width, temperature)
        self.norm = nn.BatchNorm1d(width)

    def forward(self, nodes: Tensor) -> Tensor:
        nodes = self.dropout(nodes)
        return _activate(self.norm, self.attention(nodes, nodes))


class MixedGraphLayer(nn.Module):
    """One graph of both node types, and a master node that reads them but is not read."""

    def __init__(self, in_width: int, width: int, temperature: float) -> None:
        super().__init__()
        self.project_temporal = nn.Linear(in_width, in_width)
        self.project_spectral = nn.Linear(in_width, in_width)
        self.dropout = nn.Dropout(NODE_DROPOUT)
        self.attention = Attention(in_width, width, temperature, len(PAIR_KINDS))
        self.master_attention = Attention(in_width, width, temperature)
        self.norm = nn.BatchNorm1d(width)

    def forward(
        self, temporal: Tensor, spectral: Tensor, master: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        boundary = temporal.shape[1]
        nodes = torch.cat([self.project_temporal(temporal), self.project_spectral(spectral)], dim=1)
        nodes = self.dropout(nodes)
        is_spectral = (torch.arange(nodes.shape[1], device=nodes.device) >= boundary).long()
        pair_kind = is_spectral[:, None] + is_spectral
        updated = _activate(self.norm, self.attention(nodes, nodes, pair_kind))
        return updated[:, :boundary], updated[:, boundary:], self.master_attention(master, nodes)


class GraphPool(nn.Module):
    """Keeps the highest-gated nodes, scaled by their gates, in descending order of gate."""

    def __init__(self, width: int, ratio: float) -> None:
        super().__init__()
        self.ratio = ratio
        self.dropout = nn.Dropout(GATE_DROPOUT)
        self.gate = nn.Linear(width, 1)

    def forward(self, nodes: Tensor) -> Tensor:
        gates = self.gate(self.dropout(nodes)).sigmoid()
        kept_gates, kept = gates.topk(max(int(nodes.shape[1] * self.ratio), 1), dim=1)
        return nodes.gather(1, kept.expand(-1, -1, nodes.shape[2])) * kept_gates


class Branch(nn.Module):
    """Returns its temporal nodes, spectral nodes and master node."""

    def __init__(self, in_width: int, width: int, pool_ratio: float, temperature: float) -> None:
        super().__init__()
        self.master = nn.Parameter(torch.randn(1, 1, in_width))
        self.first = MixedGraphLayer(in_width, width, temperature)
        self.temporal_pool = GraphPool(width, pool_ratio)
        self.spectral_pool = GraphPool(width, pool_ratio)
        self.second = MixedGraphLayer(width, width, temperature)
        self.dropout = nn.Dropout(BRANCH_DROPOUT)

    def forward(self, temporal: Tensor, spectral: Tensor) -> list[Tensor]:
        temporal, spectral, master = self.first(temporal, spectral, self.master)
        pooled = self.temporal_pool(temporal), self.spectral_pool(spectral), master
        updates = self.second(*pooled)
        return [self.dropout(nodes + update) for nodes, update in zip(pooled, updates, strict=True)]


class GraphBackEnd(nn.Module):
    """Spectral and temporal nodes, from any encoder, to a (batch, embedding_width) embedding."""

    def __init__(
        self,
        spectral_nodes: int,
        node_width: int,
        branch_width: int = 32,
        pool_ratios: tuple[float, float, float] = (0.5, 0.5, 0.5),
        temperatures: tuple[float, float] = (2.0, 100.0),
    ) -> None:
        super().__init__()
        spectral_pool_ratio, temporal_pool_ratio, branch_pool_ratio = pool_ratios
        node_temperature, branch_temperature = temperatures
        self.embedding_width = 5 * branch_width
        self.spectral_position = nn.Parameter(torch.randn(1, spectral_nodes, node_width))
        self.spectral_layer = GraphLayer(node_width, node_temperature)
        self.temporal_layer = GraphLayer(node_width, node_temperature)
        self.spectral_pool = GraphPool(node_width, spectral_pool_ratio)
        self.temporal_pool = GraphPool(node_width, temporal_pool_ratio)
        self.branches = nn.ModuleList(
            Branch(node_width, branch_width, branch_pool_ratio, branch_temperature)
            for _ in range(2)
        )

    def forward(self, temporal: Tensor, spectral: Tensor) -> Tensor:
        spectral = self.spectral_pool(self.spectral_layer(spectral + self.spectral_position))
        temporal = self.temporal_pool(self.temporal_layer(temporal))
        outputs = [branch(temporal, spectral) for branch in self.branches]
        temporal, spectral, master = map(torch.maximum, *outputs)
        return torch.cat([*_summarise(temporal), *_summarise(spectral), master[:, 0]], dim=1)


def _activate(norm: nn.BatchNorm1d, nodes: Tensor) -> Tensor:
    return F.selu(norm(nodes.flatten(0, 1))).view_as(nodes)


def _summarise(nodes: Tensor) -> tuple[Tensor, Tensor]:
    return nodes.abs().amax(1), nodes.mean(1)
