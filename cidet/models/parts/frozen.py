"""The features of a frozen pretrained encoder, computed once for each clip that recurs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from cidet.runtime.array_cache import content_key, lent_cache
from cidet.transforms.precision import at_least_float32

_encoder_keys = WeakKeyDictionary[Any, tuple[object, str]]()


def is_frozen(encoder: Any, inputs: Iterable[Tensor]) -> bool:
    """Whether no gradient has to pass through it."""
    return not any(each.requires_grad for each in (*inputs, *encoder.parameters()))


def frozen_features(
    encoder: Any,
    compute: Callable[..., Tensor],
    inputs: Mapping[str, Tensor],
    are_random: Tensor | Sequence[bool] | None = None,
) -> Tensor:
    """`compute(**inputs)`, of shape (batch, frames, hidden size), for a transformers `encoder`.

    `are_random` marks the clips that were cropped at random, and so will not recur.
    """
    first, cache = next(iter(inputs.values())), lent_cache()
    keys: dict[int, str] = {}
    features: dict[int, Tensor] = {}
    if cache is not None and first.dtype == torch.float32:
        own, on_host = _key(encoder, first.device), [x.cpu().numpy() for x in inputs.values()]
        skipped = (
            [False] * len(first) if are_random is None else torch.as_tensor(are_random).tolist()
        )
        keys = {
            row: content_key(own, *(each[row] for each in on_host))
            for row in range(len(first))
            if not skipped[row]
        }
        features = {
            row: torch.from_numpy(found).view(-1, encoder.config.hidden_size).to(first.device)
            for row, key in keys.items()
            if (found := cache.get(key)) is not None
        }
    if missing := [row for row in range(len(first)) if row not in features]:
        # A CPU gains little from a batch, whose size would show in the last digits.
        for rows in [[row] for row in missing] if first.is_cpu else [missing]:
            computed = compute(**{name: each[rows] for name, each in inputs.items()})
            features.update(zip(rows, at_least_float32(computed), strict=True))
        if cache is not None:
            cache.put({keys[row]: features[row].cpu().numpy() for row in missing if row in keys})
    return torch.stack([features[row] for row in range(len(first))])


def _key(encoder: Any, device: torch.device) -> str:
    """Of its weights, which are hashed again only if they have changed, and its arithmetic."""
    weights = [each.detach().flatten() for each in encoder.state_dict().values()]
    # Writing through `.data` leaves a tensor's version as it was.
    first_values = torch.cat([each[:4].float() for each in weights]).tolist()
    stamp = [(each.data_ptr(), each._version) for each in weights], first_values
    if _encoder_keys.get(encoder, (None,))[0] != stamp:
        digests = (content_key(each.cpu().view(torch.uint8).numpy()) for each in weights)
        config = encoder.config.to_json_string()  # with the version of transformers
        _encoder_keys[encoder] = stamp, content_key(config, *digests)
    precision = torch.is_autocast_enabled(device.type) and torch.get_autocast_dtype(device.type)
    cpu = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else cpu
    return f"{_encoder_keys[encoder][1]} in {precision} on {hardware}"
