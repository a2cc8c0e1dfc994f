"""What `HiRes120`, `ACE` and `CIS` share: a patient's map, and a resynthesis that keeps pitch."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import torch
from annotated_types import Interval, Len
from torch import Tensor

from cidet.errors import InputError
from cidet.transforms.implant.maps import Device, PatientMap, Values
from cidet.transforms.implant.nerve import TOOLBOX_DECAY_MS, Nerve
from cidet.transforms.implant.processor import Processor
from cidet.transforms.implant.resynthesis import Resynthesis
from cidet.transforms.implant.schedule import NERVE_RATE_HZ, TOOLBOX_BLOCK_SAMPLES
from cidet.transforms.implant.simulator import Ear, ImplantSimulator
from cidet.transforms.pieces import joined
from cidet.transforms.simulator import PerClip, checked_clips

BlockMs = Annotated[float, Interval(ge=0.5, le=5)]
DecayMs = Annotated[float, Interval(ge=0.5, le=TOOLBOX_DECAY_MS)]
Regions = Sequence[Annotated[Sequence[float], Len(2, 2)]]
Places = str | Sequence[float] | None

_MUTED_TONES = 2  # they only echo the third, as a hum
_DECAY_MS = 1.5  # a cut-off of 106 Hz, near that of users' sensitivity to modulation


class FittedSimulator(ImplantSimulator):
    """A maker's processor with a patient's map. Besides its own, each maker takes these settings.

    Args:
        threshold, comfort: The map's levels in the device's units: one number, or one for each
            electrode from the apex. A shorter list means fewer electrodes.
        true_threshold, true_comfort: The listener's own. By default they are the map's, so any
            map counts as well fitted.
        channels: With fewer than all, electrodes are switched off evenly along the array.
        electrodes_off: Those to switch off instead, by the maker's numbers.
        edges_hz: The frequency table: one edge more than there are channels.
        places_hz: Where the electrodes lie: a list from the apex, or the name of an array. By
            default each lies at its own frequency, as for a listener who has adapted.
        spread: The width of each electrode's field, as a multiple of the toolbox's.
        insertion_shift_mm: A shallow insertion: the array lies this much nearer the base.
        dead_regions_hz: Pairs of frequencies between which no nerve answers.
        presentation_db_spl: The RMS level at which each clip is played. With None it goes in as
            it is, an RMS of 1 being 111.6 dB SPL.
        carrier: "noise" or "tone".
        block_ms: How long the nerve's activity is averaged: by default over the whole cycles
            nearest to 1 ms, so that the pulse rate leaves no beat. The paper's toolbox has 5.
        decay_ms: How slowly that activity fades: by default 1.5, or twice a longer `block_ms`.
    """

    DEVICE: ClassVar[Device]

    def __init__(
        self,
        sample_rate: int,
        processor: Processor,
        patient: PatientMap,
        adapted_hz: Values,
        places_hz: Places,
        spread: float,
        insertion_shift_mm: float,
        dead_regions_hz: Regions,
        presentation_db_spl: float | None,
        carrier: str,
        block_ms: float | None,
        decay_ms: float | None,
    ) -> None:
        places = patient.places_hz(places_hz, adapted_hz, insertion_shift_mm)
        ear = Ear(
            self.DEVICE.numbers, patient.active, places, spread, insertion_shift_mm, dead_regions_hz
        )
        if block_ms is None:
            rate_hz = processor.schedule.cycle_rate_hz
            block_samples = round(max(round(rate_hz / 1000), 1) * NERVE_RATE_HZ / rate_hz)
        else:
            block_samples = round(NERVE_RATE_HZ * block_ms / 1000)
        decay_ms = decay_ms or max(_DECAY_MS, 2 * (block_ms or 0))
        resynthesis = Resynthesis(sample_rate, block_samples, _MUTED_TONES, carrier == "noise")
        super().__init__(sample_rate, processor, ear, resynthesis, presentation_db_spl, decay_ms)

    @classmethod
    def from_map(cls, map_file: str | PathLike[str], **settings: Any) -> Self:
        """With the patient's map in a CSV, Excel or YAML file, and any further settings."""
        return cls(**cls.with_map_read({**settings, "map_file": map_file}))

    @classmethod
    def with_map_read(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The settings with any `map_file` replaced by its content, so that they stand alone."""
        others = {key: value for key, value in settings.items() if key != "map_file"}
        if settings.get("map_file") is None:
            return others
        from cidet.transforms.implant import map_files  # pandas is slow to import

        path = Path(str(settings["map_file"])).expanduser()
        defaults = {name: p.default for name, p in inspect.signature(cls).parameters.items()}
        from_file = map_files.read_map(path, cls.DEVICE)
        try:
            cls(**from_file)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        return map_files.merged_settings(path, from_file, others, defaults)

    def stages(self, waveform: Tensor, lengths: PerClip = None) -> Any:
        """The processor's intermediate signals, and any `model_tones` from the toolbox's nerve."""
        stages = super().stages(waveform, lengths)
        if "model_tones" not in stages._fields:
            return stages
        waveform, lengths = checked_clips(waveform, lengths)
        processor, nerve = self._processor, self._toolbox_nerve
        pieces = nerve.tone_amplitudes(
            self._pulses(waveform, lengths, True),
            processor.piece_cycles,
            processor.settled_cycle,
            self._own_fields.like(waveform),
        )
        tones = joined(pieces, nerve.blocks(processor.cycles(waveform.shape[1])))
        return stages._replace(model_tones=torch.nn.functional.pad(tones, (_MUTED_TONES, 0)).mT)

    @cached_property
    def _toolbox_nerve(self) -> Nerve:
        return Nerve(
            self._processor.schedule, TOOLBOX_BLOCK_SAMPLES, _MUTED_TONES, TOOLBOX_DECAY_MS
        )
