"""Giving a classifier's head the stored features of its frozen encoder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from cidet.models.parts.frozen import frozen_features, is_frozen
from cidet.models.parts.hub import transformers


@contextmanager
def remembering(encoder: Any, are_random: Sequence[bool]) -> Iterator[None]:
    """Only what a head reads is kept: all layers' states, the pooled one or the last layer's."""
    forward, config = encoder.forward, encoder.config
    sums_layers = getattr(config, "use_weighted_layer_sum", False)
    is_pooled = config.model_type == "audio-spectrogram-transformer"

    def stand_in(main: Tensor, **given: Any) -> Any:
        tensors = {name: each for name, each in given.items() if isinstance(each, Tensor)}
        if not is_frozen(encoder, [main, *tensors.values()]):
            return forward(main, **given)

        def compute(main: Tensor, **own: Tensor) -> Tensor:
            output = forward(main, **given | own)
            if sums_layers:
                return torch.cat(output.hidden_states, dim=1)
            return output.pooler_output[:, None] if is_pooled else output[0]

        features = frozen_features(encoder, compute, {"main": main} | tensors, are_random)
        layers: Any = features.chunk(config.num_hidden_layers + 1, dim=1) if sums_layers else None
        # Heads look for the layers in the second place or in the third.
        second = layers or features[:, 0]
        return transformers.modeling_outputs.BaseModelOutputWithPooling(features, second, layers)

    encoder.forward = stand_in
    try:
        yield
    finally:
        del encoder.forward
