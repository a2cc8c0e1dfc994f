"""A self-supervised speech model from Hugging Face, and a description that rebuilds it offline."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cidet.errors import InputError
from cidet.models.parts.frozen import frozen_features, is_frozen
from cidet.models.parts.hub import VARIANCE_FLOOR, hub_options, loading, pretrained, transformers
from cidet.settings import check_choice, check_number

MODEL_TYPES = ("wav2vec2", "hubert", "wavlm")
MAX_LAYERS = 100

# All that is read of a config. Other keys can name code, or attention kernels to download and run.
_ARCHITECTURE_KEYS = (
    "model_type",
    "conv_dim",
    "conv_kernel",
    "conv_stride",
    "conv_bias",
    "feat_extract_norm",
    "feat_extract_activation",
    "feat_proj_layer_norm",
    "num_conv_pos_embeddings",
    "num_conv_pos_embedding_groups",
    "conv_pos_batch_norm",
    "num_hidden_layers",
    "num_attention_heads",
    "num_buckets",
    "max_bucket_distance",
    "hidden_size",
    "hidden_act",
    "intermediate_size",
    "adapter_attn_dim",
    "do_stable_layer_norm",
    "layer_norm_eps",
)


class SSLFrontEnd(nn.Module):
    """Unpadded (batch, time) audio to (batch, frames, width). Clips never affect each other."""

    def __init__(self, model: Any, normalise: bool) -> None:
        super().__init__()
        self.model, self.normalise = model, normalise
        self.width: int = model.config.hidden_size

    @classmethod
    def pretrained(cls, source: str, layers: int | None, sample_rate: int) -> Self:
        """From a hub name or a folder, keeping the first `layers` transformer layers, or all."""
        advice = (
            "Set detector.model_name to a model on the hub, or detector.model_folder to a copy."
        )
        with loading(f"Cannot load the front end {source}.", advice):
            options = hub_options(source)
            config = transformers.AutoConfig.from_pretrained(source, **options)
            config = _plain_config(config.to_dict())
            extractor = transformers.AutoFeatureExtractor.from_pretrained(source, **options)
            if extractor.sampling_rate != sample_rate:
                raise InputError(f"It takes {extractor.sampling_rate} Hz, not {sample_rate} Hz.")
            if layers is not None:
                check_number("layers", layers, 1, config.num_hidden_layers, whole=True)
                config.num_hidden_layers = layers
            model, outcome = pretrained(transformers.AutoModel, source, config, **options)
            if missing := outcome["missing_keys"]:  # transformers would fill them at random
                raise InputError(f"Its weights lack {min(missing)}.")
            return cls(model, bool(extractor.do_normalize))

    @classmethod
    def described(cls, description: Mapping[str, Any]) -> Self:
        """From `description()`, with weights that are allocated but still to be loaded."""
        with loading("The checkpoint does not describe a usable front end."):
            config = _plain_config(description["config"])
            with torch.device("meta"):
                model = transformers.AutoModel.from_config(config, trust_remote_code=False)
            return cls(model.to_empty(device="cpu"), bool(description["normalise"]))

    def description(self) -> dict[str, Any]:
        return {"config": _architecture(self.model.config.to_dict()), "normalise": self.normalise}

    def forward(self, crops: Tensor, are_random: Tensor | None = None) -> Tensor:
        """`are_random` marks the crops whose features are not worth keeping."""
        if self.normalise:
            crops = F.layer_norm(crops, crops.shape[1:], eps=VARIANCE_FLOOR)
        if is_frozen(self.model, [crops]):
            return frozen_features(self.model, self._last_layer, {"crops": crops}, are_random)
        return self._last_layer(crops)

    def _last_layer(self, crops: Tensor) -> Tensor:
        # Always as in evaluation: no dropout or LayerDrop, nor SpecAugment, which draws from NumPy.
        return self.model.eval()(crops).last_hidden_state


def _architecture(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: config[key] for key in _ARCHITECTURE_KEYS if key in config}


def _plain_config(config: Mapping[str, Any]) -> Any:
    check_choice("Its model_type", config.get("model_type"), MODEL_TYPES)
    check_number("Its num_hidden_layers", config["num_hidden_layers"], 1, MAX_LAYERS, whole=True)
    check_number("Its number of convolutions", len(config["conv_dim"]), 1, MAX_LAYERS)
    # With no masking there is no mask embedding, which some published weights lack.
    return transformers.AutoConfig.for_model(**_architecture(config), mask_time_prob=0.0)
