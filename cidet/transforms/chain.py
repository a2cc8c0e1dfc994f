"""Everything that happens to a sound on its way to the listener."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from cidet.data.silence import sounding_span
from cidet.errors import InputError
from cidet.settings import checked, plain_value
from cidet.transforms.build import STAGES, build_stage, stage_label, stage_settings, with_map_read
from cidet.transforms.channel import Channel, Series
from cidet.transforms.clips import without_padding
from cidet.transforms.precision import full_precision
from cidet.transforms.preprocessor import LearnedPreprocessor
from cidet.transforms.simulator import PerClip, Stage, checked_clips

CHAIN_KEYS: tuple[str, ...] = (*STAGES, "trim_silence")  # the settings of a job that make its chain

_Given = Stage | str | Mapping[str, Any] | None


class Chain(nn.Module):
    """Trims a clip's silent edges if asked; then a channel, a pre-processor and a simulator follow.

    Each stage is an object such as `GMT(spread=2)`, an option's name such as `"gmt"`, or settings
    such as `{"name": "gmt", "spread": 2}`. Channels in a row are `"room+phone"` or
    `[Room(), Phone()]`. The pre-processor is `"learned"` to train one, or what
    `cidet.load_preprocessor` gives. `Chain()` leaves audio as it is.
    """

    @checked
    def __init__(
        self,
        simulator: _Given = None,
        *,
        channel: _Given | list[Channel] = None,
        preprocessor: _Given = None,
        trim_silence: bool = False,
        sample_rate: int = 16000,
    ) -> None:
        super().__init__()
        self.trim_silence, self.sample_rate = trim_silence, sample_rate
        channel = Series(*channel) if isinstance(channel, list | tuple) else channel
        given = {"channel": channel, "preprocessor": preprocessor}
        given["simulator"] = simulator or {"name": "none"}
        self._given = {
            group: each
            for group in STAGES
            if (each := _looked_up(group, given[group])) is not None
            if group == "simulator" or each != {"name": "none"}
        }
        self.stages = nn.ModuleDict()
        for group, each in self._given.items():
            stage = each if isinstance(each, Stage) else build_stage(group, each, sample_rate)
            if stage.sample_rate != sample_rate:
                raise InputError(f"Give the chain and its {group} the same sample_rate.")
            self.stages[group] = stage

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any], sample_rate: int = 16000) -> "Chain":
        """From a job's or a checkpoint's settings, of which it reads its own."""
        own = {key: settings[key] for key in CHAIN_KEYS if key in settings}
        return cls(**own, sample_rate=sample_rate)

    def changed(self, changes: Mapping[str, Any]) -> "Chain":
        """With other stages or trimming. A stage that stays is shared, and so keeps its weights."""
        new = Chain.from_settings(self.settings | dict(changes), self.sample_rate)
        for group in new.stages.keys() & self.stages.keys():
            is_object = isinstance(changes.get(group), Stage)
            if not is_object and new.settings[group] == self.settings[group]:
                new.stages[group] = self.stages[group]
        return new

    @property
    def preprocessor(self) -> Any:
        """Or None."""
        return getattr(self.stages, "preprocessor", None)

    @property
    def simulator(self) -> Any:
        """The last stage."""
        return self.stages["simulator"]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The plain values from which it can be built again. An empty stage is left out."""
        stages = {
            group: stage_settings(group, each) if isinstance(each, Stage) else each
            for group, each in self._given.items()
        }
        return stages | {"trim_silence": self.trim_silence}

    @cached_property
    def label(self) -> str:
        """Its name in results, such as `gmt+spread_2+trimmed`. A threshold holds for one label."""
        return chain_label(self.settings)

    @property
    def records(self) -> dict[str, str]:
        """The labels that a run behind it stores for reports."""
        own = {"simulator_label": stage_label("simulator", self.settings["simulator"])}
        return own | stage_records(self.settings) | {"chain_label": self.label}

    def forward(self, waveform: Tensor, lengths: PerClip = None, seeds: PerClip = None) -> Tensor:
        """What is heard of a (batch, time) waveform. Edges that are trimmed come out as zeros."""
        waveform, lengths, starts = self.trimmed(waveform, lengths)
        heard = self.pass_stages(waveform, lengths, seeds)
        return _rolled(heard, starts) if any(starts) else heard

    def trimmed(self, waveform: Tensor, lengths: PerClip) -> tuple[Tensor, Tensor, list[int]]:
        """The clips moved to the start of their rows, their lengths, and where they began."""
        waveform, lengths = checked_clips(waveform, lengths)
        if not self.trim_silence or not waveform.numel():
            return waveform, lengths, []
        clips = zip(waveform.detach().cpu().numpy(), lengths.tolist(), strict=True)
        spans = [sounding_span(clip[:n], self.sample_rate) if n else (0, 0) for clip, n in clips]
        lengths = torch.tensor([stop - start for start, stop in spans], device=waveform.device)
        moved = _rolled(waveform, [-start for start, _ in spans])
        return without_padding(moved, lengths), lengths, [start for start, _ in spans]

    def pass_stages(self, waveform: Tensor, lengths: PerClip, seeds: PerClip) -> Tensor:
        """For clips that are trimmed already, as they are when a corpus is read."""
        for stage in self.stages.values():
            waveform = stage(waveform, lengths, seeds)
        return waveform

    def penalty(
        self, waveform: Tensor, lengths: Tensor, seeds: Tensor, is_bonafide: Tensor
    ) -> Tensor:
        """What each of these trimmed clips adds to the loss, for a pre-processor that learns."""
        waveform, lengths = checked_clips(waveform, lengths)
        if "channel" in self.stages:
            with torch.no_grad():
                waveform = self.stages["channel"](waveform, lengths, seeds)
        with full_precision(waveform.device):
            return self.preprocessor.penalty(without_padding(waveform, lengths), is_bonafide)

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        """For an optimiser. A pre-processor has its own rate."""
        by_rate: dict[float, list[nn.Parameter]] = {}
        for stage in self.stages.values():
            rate = stage.learning_rate if isinstance(stage, LearnedPreprocessor) else learning_rate
            by_rate.setdefault(rate, []).extend(p for p in stage.parameters() if p.requires_grad)
        return [{"params": each, "lr": rate} for rate, each in by_rate.items() if each]

    def refuse_untrained(self) -> None:
        """Outside training, a pre-processor that does nothing would pass for a nil result."""
        if self.preprocessor is not None:
            self.preprocessor.refuse_untrained()


def chain_label(settings: Mapping[str, Any]) -> str:
    return sound_label(settings) + "+trimmed" * settings["trim_silence"]


def sound_label(settings: Mapping[str, Any]) -> str:
    """Of the stages alone, whatever is trimmed."""
    return "-".join(stage_label(group, settings[group]) for group in STAGES if group in settings)


def stage_records(settings: Mapping[str, Any]) -> dict[str, str]:
    """The labels of any channel and pre-processor, which a run stores for reports."""
    used = (group for group in STAGES if group != "simulator" and settings.get(group))
    return {f"{group}_label": stage_label(group, settings[group]) for group in used}


def chain_columns(**chains: Mapping[str, Any]) -> dict[str, Any]:
    """What a score table says of the settings of its `train` and `test` chains."""
    used = [group for group in STAGES if any(group in each for each in chains.values())]
    columns: dict[str, Any] = {
        f"{role}_{group}": stage_label(group, each.get(group, {"name": "none"}))
        for group in used
        for role, each in chains.items()
    }
    return columns | {f"{role}_trimmed": each["trim_silence"] for role, each in chains.items()}


def _looked_up(group: str, given: _Given) -> Any:
    if isinstance(given, str):
        from cidet.runtime.composition import config_option  # Hydra is slow to import

        return config_option(group, given)
    if not isinstance(given, Stage | Mapping | None):
        raise InputError(f"A {group} is an object like GMT(), a name or settings; not {given!r}.")
    if not isinstance(given, Mapping):
        return given
    return plain_value(group, with_map_read(given) if given.get("map_file") else given)


def _rolled(waveform: Tensor, shifts: list[int]) -> Tensor:
    return torch.stack([row.roll(shift) for row, shift in zip(waveform, shifts, strict=True)])
