"""Random changes to training clips. They come before the simulator, as they would in life."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cidet.data.augment.fastaudio import FastAudioAugmentation
from cidet.data.augment.forgery import Forgery
from cidet.data.augment.rawboost import RawBoost
from cidet.extensions import user_class
from cidet.settings import construct, label

# From a batch of clips to one or more versions of it, laid end to end. Only `Forgery` is given
# the labels, and changes them.
Augmentation = Callable[[list[np.ndarray], np.random.Generator], list[np.ndarray]] | Forgery


class Unchanged:
    def __call__(self, clips: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
        return clips


_AUGMENTATIONS = {
    "none": Unchanged,
    "rawboost": RawBoost,
    "fastaudio": FastAudioAugmentation,
    "forgery": Forgery,
}


def build_augmentation(settings: Mapping[str, Any]) -> Augmentation:
    return construct("augmentation", _kinds(settings), settings)


def augmentation_label(settings: Mapping[str, Any]) -> str:
    return label("augmentation", _kinds(settings), settings)


def _kinds(settings: Mapping[str, Any]) -> Mapping[str, type]:
    if (name := str(settings.get("name"))) in _AUGMENTATIONS:
        return _AUGMENTATIONS
    return {name: user_class("augment", name, object, _AUGMENTATIONS)}
