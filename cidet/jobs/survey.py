"""A survey's stages as functions of arrays, since `cidet.study` imports no torch."""

from dataclasses import replace
from typing import Any

import numpy as np

from cidet.data import Manifest
from cidet.errors import InputError
from cidet.study.survey.design import NO_SIMULATOR
from cidet.study.survey.protocol import SAMPLE_RATE, SHARED_STAGES, Protocol, Simulate


def survey_protocol(settings: dict[str, Any]) -> Protocol:
    protocol = Protocol.chosen(settings)
    stages = {g: settings[g] for g in SHARED_STAGES if settings[g] != {"name": "none"}}
    if not stages:
        return protocol

    from cidet.transforms.chain import stage_records

    further: dict[str, Any] = {**stages, **stage_records(stages)}
    return replace(protocol, **further)


def survey_channel(protocol: Protocol, manifest: Manifest, at_hand: Any = None) -> Simulate | None:
    """The protocol's channel and then its pre-processor, for the clips of this manifest.

    If the pre-processor `at_hand` is the same, the checkpoint that the study named is not needed.
    """
    if not protocol.stages:
        return None

    from cidet.training.frozen import loaded_chain
    from cidet.transforms import Chain
    from cidet.transforms.channel.base import refuse_clips_as_noise

    if (wanted := protocol.preprocessor) and at_hand and at_hand.digest == wanted.get("digest"):
        chain = Chain(channel=protocol.channel, preprocessor=at_hand)
    else:
        chain = loaded_chain({"channel": protocol.channel, "preprocessor": wanted})
    refuse_clips_as_noise(chain, manifest)
    return _on_arrays(chain)


def survey_simulator(settings: dict[str, Any]) -> tuple[str, Simulate | None]:
    """With its label."""
    if settings["name"] == NO_SIMULATOR:
        if any(value is not None for key, value in settings.items() if key != "name"):
            raise InputError("simulator=none takes no settings here. For a level, use level_dbfs.")
        return NO_SIMULATOR, None

    from cidet.transforms import build_simulator, simulator_label

    return simulator_label(settings), _on_arrays(build_simulator(settings, SAMPLE_RATE))


def _on_arrays(stage: Any) -> Simulate:
    import torch

    from cidet.training.seeds import carrier_seed

    def simulate(samples: np.ndarray, utterance: str) -> np.ndarray:
        with torch.inference_mode():
            heard = stage(torch.from_numpy(samples)[None], seeds=[carrier_seed(utterance)])
        return heard[0].numpy()

    return simulate
