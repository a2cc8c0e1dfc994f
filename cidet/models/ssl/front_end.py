"""A pretrained speech encoder from Hugging Face, and a description that rebuilds it offline."""

import importlib
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cidet.errors import InputError
from cidet.models.parts.frozen import frozen_features, is_frozen
from cidet.models.parts.hub import VARIANCE_FLOOR, hub_options, loading, pretrained, transformers
from cidet.models.parts.whisper_mels import whisper_mels
from cidet.settings import check_choice, check_number
from cidet.transforms.precision import full_precision

MODEL_TYPES = ("wav2vec2", "hubert", "wavlm", "whisper")
MAX_LAYERS, _MAX_MELS = 100, 256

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
_WHISPER_KEYS = (
    *("model_type", "num_mel_bins", "max_source_positions", "d_model", "activation_function"),
    *("encoder_layers", "encoder_attention_heads", "encoder_ffn_dim"),
)
_WHISPER_ENCODER_NAMES = {r"^(?:model\.)?encoder\.": ""}  # within the whole model's file


class SSLFrontEnd(nn.Module):
    """Unpadded (batch, time) audio to (batch, frames, width). Clips never affect each other."""

    def __init__(self, model: Any, normalise: bool) -> None:
        super().__init__()
        self.model, self.normalise, self._mel_extractor = model, normalise, None
        if model.config.model_type == "whisper":
            self._mel_extractor = transformers.WhisperFeatureExtractor(model.config.num_mel_bins)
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
                depth = _depth_key(config.model_type)
                check_number("layers", layers, 1, getattr(config, depth), whole=True)
                setattr(config, depth, layers)
            kind = transformers.AutoModel
            if config.model_type == "whisper":
                kind, options["key_mapping"] = _whisper_encoder(), _WHISPER_ENCODER_NAMES
            model, outcome = pretrained(kind, source, config, **options)
            if missing := outcome["missing_keys"]:  # transformers would fill them at random
                raise InputError(f"Its weights lack {min(missing)}.")
            return cls(model, bool(getattr(extractor, "do_normalize", False)))

    @classmethod
    def described(cls, description: Mapping[str, Any]) -> Self:
        """From `description()`, with weights that are allocated but still to be loaded."""
        with loading("The checkpoint does not describe a usable front end."):
            config = _plain_config(description["config"])
            with torch.device("meta"):
                if config.model_type == "whisper":
                    model = _whisper_encoder()._from_config(config)
                else:
                    model = transformers.AutoModel.from_config(config, trust_remote_code=False)
            return cls(model, bool(description["normalise"])).to_empty(device="cpu")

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
        model = self.model.eval()
        if self._mel_extractor is None:
            return model(crops).last_hidden_state
        # Whisper's own `forward` insists on 30 s, nearly all of which would be padding.
        with full_precision(crops.device):
            mels = whisper_mels(self._mel_extractor, crops)
        features = F.gelu(model.conv2(F.gelu(model.conv1(mels)))).mT
        features = features + model.embed_positions.weight[: features.shape[1]]
        for layer in model.layers:
            features = layer(features, None)
            features = features[0] if isinstance(features, tuple) else features  # transformers 5.0
        return model.layer_norm(features)


def _architecture(config: Mapping[str, Any]) -> dict[str, Any]:
    keys = _WHISPER_KEYS if config["model_type"] == "whisper" else _ARCHITECTURE_KEYS
    return {key: config[key] for key in keys if key in config}


def _whisper_encoder() -> Any:
    """No Auto class gives it without the decoder."""
    return importlib.import_module("transformers.models.whisper.modeling_whisper").WhisperEncoder


def _depth_key(model_type: str) -> str:
    return "encoder_layers" if model_type == "whisper" else "num_hidden_layers"


def _plain_config(config: Mapping[str, Any]) -> Any:
    check_choice("Its model_type", config.get("model_type"), MODEL_TYPES)
    depth = _depth_key(config["model_type"])
    check_number(f"Its {depth}", config[depth], 1, MAX_LAYERS, whole=True)
    if config["model_type"] == "whisper":
        check_number("Its num_mel_bins", config["num_mel_bins"], 1, _MAX_MELS, whole=True)
        return transformers.AutoConfig.for_model(**_architecture(config))
    check_number("Its number of convolutions", len(config["conv_dim"]), 1, MAX_LAYERS)
    # With no masking there is no mask embedding, which some published weights lack.
    return transformers.AutoConfig.for_model(**_architecture(config), mask_time_prob=0.0)
