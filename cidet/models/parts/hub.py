"""Loading models with transformers, from the Hugging Face hub or a folder, and never their code."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from cidet.errors import InputError
from cidet.runtime.caches import is_writable, temporary_cache
from cidet.runtime.extras import import_extra

transformers = import_extra("transformers", "ssl")
_hub = import_extra("huggingface_hub", "ssl")

VARIANCE_FLOOR = 1e-7  # that of transformers' Wav2Vec2FeatureExtractor


def hub_options(source: str) -> dict[str, Any]:
    """For `from_pretrained`. The hub's usual cache serves if it is writable or holds the model."""
    options = {"trust_remote_code": False}
    if Path(source).is_dir() or is_writable(Path(_hub.constants.HF_HUB_CACHE).absolute()):
        return options
    if isinstance(_hub.try_to_load_from_cache(source, "config.json"), str):
        return options
    os.environ.setdefault("HF_XET_CACHE", str(temporary_cache("xet")))  # the hub's downloader
    return options | {"cache_dir": temporary_cache("huggingface")}


def pretrained(kind: Any, source: str, config: Any, **options: Any) -> tuple[Any, dict[str, Any]]:
    """A network of the class `kind`, in float32, and transformers' account of its weights."""
    options |= {"dtype": torch.float32, "weights_only": True, "output_loading_info": True}
    return kind.from_pretrained(source, config=config, **options)


@contextmanager
def loading(failure: str, advice: str = "") -> Iterator[None]:
    """Turns whatever goes wrong into one line, between `failure` and `advice`."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # or it lists every unused head and layer
    try:
        yield
    except Exception as error:  # the network, the hub and each file format have their own types
        cause = str(error).strip().partition("\n")[0]
        advice = "" if isinstance(error, InputError) else advice
        raise InputError(f"{failure} {cause} {advice}".strip()) from error
    finally:
        transformers.logging.set_verbosity(verbosity)
