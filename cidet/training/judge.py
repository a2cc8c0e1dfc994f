"""Scores and verdicts for unlabelled recordings, against a threshold from dev."""

import json
import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile
import torch

from cidet import __version__
from cidet.data import Manifest, MissingSplitError
from cidet.data.audio_check import fingerprints_of
from cidet.data.leaks import known_split
from cidet.data.recordings import Recordings, read_with_caution
from cidet.data.speech import Preparation, Speech
from cidet.errors import InputError
from cidet.io.files import short_digest, write_text
from cidet.runs.inputs import chain_inputs
from cidet.runtime.caches import data_cache
from cidet.runtime.cautions import recording_cautions
from cidet.scoring.score_table import JOINT_CAUTION
from cidet.scoring.verdicts import FALSE_ALARM_RATE, RecordingCalibration, judged
from cidet.settings import check_count, plain_value
from cidet.training.batches import Split
from cidet.training.pipeline import Pipeline
from cidet.training.trials import Selected
from cidet.training.windows import CARRIER_SEED, dev_sample, fit_calibration, score_speech
from cidet.transforms import Population, simulator_label
from cidet.transforms.chain import sound_label
from cidet.transforms.channel.base import recordings_in

log = logging.getLogger(__name__)

_COLUMNS = [
    *("file", "score", "verdict", "log_likelihood_ratio", "duration_s", "windows"),
    *("spoof_windows", "lowest_score", "error", "threshold", "speech_s", "suspect_spans"),
    *("partly_spoof_p", "dev_miss_rate", "dev_false_alarm_rate", "dev", "speech_dbfs", "note"),
    *("known_from", "shortfall"),
]
_WINDOW_COLUMNS = ["file", "start_s", "stop_s", "score", "verdict", "speech_s", "suspect"]
_NO_VERDICTS = "There are no verdicts without a threshold."
_OWN_DEV = "which the checkpoint was chosen on"


class Judge:
    def __init__(self, pipeline: Pipeline, device: torch.device, uses_dataset: bool) -> None:
        """With `uses_dataset`, the threshold comes from the corpus in the pipeline's provenance."""
        self._pipeline, self._device = pipeline.without_stale_calibrations(), device
        recordings_in(pipeline.chain)  # or every file would fail for it
        pipeline.chain.refuse_untrained()
        self.calibration, self._source = self._calibrated(uses_dataset)
        self._preparation = Preparation()
        if self.calibration is not None:
            self._preparation = Preparation(self.calibration.layout, self.calibration.level_dbfs)

    def tables(self, recordings: Recordings) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A row for each recording, and a row for each window."""
        rows, windows = [], [pd.DataFrame()]
        for file in recordings:
            name = file.relative_to(recordings.root).as_posix()
            with recordings.attempt(file):
                row, scored = self._judged_file(file)
                rows.append({"file": name} | row)
                windows.append(scored.assign(file=name))
            if file in recordings.failures:
                rows.append({"file": name, "error": recordings.failures[file]})
        counts = dict.fromkeys(["windows", "spoof_windows"], "Int64")
        table = pd.DataFrame(rows, columns=_COLUMNS).astype(counts)
        table["threshold"] = self.calibration and self.calibration.whole.threshold
        about = self._pipeline.columns | {"test_trimmed": self._preparation.layout != "uncut"}
        return table.assign(**about), pd.concat(windows).reindex(columns=_WINDOW_COLUMNS)

    def notes(self) -> list[str]:
        pipeline, calibration = self._pipeline, self.calibration
        training, heard = pipeline.provenance.training, sound_label(pipeline.settings)
        if isinstance(simulator := pipeline.chain.simulator, Population):
            heard += f", always as {simulator_label(simulator.member(CARRIER_SEED))}"
        notes = [f"A higher score means bona fide. The detector heard the speech through: {heard}."]
        if training and training.shortened_by:
            notes.append(training.shortening_caution)
        if training and training.is_joint:
            notes.append(JOINT_CAUTION)
        if training and training.corpus == "demo":
            notes.append(
                "It was trained on the demo corpus, so its verdicts are not to be relied on."
            )
        elif calibration and calibration.corpus == "demo":
            notes.append("The threshold is the demo corpus's, so verdicts are not to be relied on.")
        if calibration is None:
            return [*notes, self._source]
        notes += [
            f"Verdicts are set on {calibration.dev}, {self._source}. There they miss "
            f"{calibration.miss_rate:.1%} of fakes and flag {calibration.false_alarm_rate:.1%} of "
            "real clips. Expect more errors on other attacks, rooms and microphones.",
            f"partly_spoof is set to flag at most {FALSE_ALARM_RATE:.0%} of real recordings like "
            "dev's, whatever their length.",
        ]
        if calibration.layout == "uncut":
            notes.append(
                "This detector refuses excerpts, so it heard each recording with its silences."
            )
        return notes

    def _calibrated(self, uses_dataset: bool) -> tuple[RecordingCalibration | None, str]:
        """And where it comes from, or why there is none."""
        source = self._pipeline.provenance
        if not uses_dataset:
            if source.training is None:
                return None, f"{_NO_VERDICTS} Name a corpus with a dev split: dataset=."
            label = sound_label(self._pipeline.settings)
            stored = source.training.recording_calibrations.get(label)
            if stored and (calibration := RecordingCalibration.from_plain(stored)):
                return calibration, _OWN_DEV
        try:
            dev = Selected.load(source.dataset, "dev", None) if uses_dataset else source.dev_split()
        except MissingSplitError as error:
            if uses_dataset:
                return None, f"{_NO_VERDICTS} {error}"
            return None, (
                f"{_NO_VERDICTS} The checkpoint has none for this chain, and its dev split is "
                f"not at hand. {error.__cause__ or error} Name its corpus's place with "
                "training_root=PATH, or another corpus with dataset=."
            )
        if uses_dataset:
            source.refuse_known(Split.checked(dev_sample(dev.manifest)))
        return self._cached(dev.manifest), "as dataset= asks" if uses_dataset else _OWN_DEV

    def _cached(self, dev: Manifest) -> RecordingCalibration:
        """One that no checkpoint holds is kept in the user's cache folder."""
        settings = self._pipeline.settings | {"dataset": dev.corpus, "trim_silence": None}
        inputs = [__version__, self._pipeline.digest(), settings, chain_inputs(settings)]
        key = json.dumps([*inputs, len(dev.trials), dev_sample(dev).digests()], sort_keys=True)
        path = data_cache("calibrations") / f"{short_digest(key)}.json"
        with suppress(OSError, ValueError, InputError):  # absent or damaged
            if found := RecordingCalibration.from_plain(json.loads(path.read_text())):
                return found
        log.info("Scoring %s dev for a threshold. Later calls reuse it.", dev.corpus)
        fitted = fit_calibration(self._pipeline, dev, self._device)
        try:
            write_text(path, json.dumps(fitted.as_plain()))
        except OSError as error:
            log.warning("Dev will be scored again next time, since the cache failed: %s", error)
        return fitted

    def _judged_file(self, file: Path) -> tuple[dict[str, Any], pd.DataFrame]:
        pipeline, rate = self._pipeline, self._pipeline.detector.sample_rate
        samples, shortfall = read_with_caution(file, rate)
        speech = Speech.find(samples, rate)
        if not len(speech.stretches):
            content = "holds no speech" if samples.any() else "is digital silence"
            raise InputError(f"{file} {content}, so there is nothing to judge.")
        windows = score_speech(pipeline, {file.stem: speech}, self._preparation, self._device)
        if (windows["score"] == getattr(pipeline.detector, "neutral_score", None)).all():
            raise InputError(f"The detector found nothing to check in {file}.")
        row, windows = judged(windows, self.calibration, speech.level_dbfs())
        known = pipeline.provenance.listed_clips
        if split := known_split(fingerprints_of(str(file), samples), known):
            remark = (
                f"This is one of the detector's own {split} clips, so its verdict tests nothing."
            )
            row |= {"known_from": split, "note": " ".join(filter(None, [remark, row.get("note")]))}
        return {"duration_s": len(samples) / rate, "shortfall": shortfall} | row, windows


def judge_audio(
    pipeline: Pipeline, audio: Any, sample_rate: int | None, dataset: str | Mapping[str, Any] | None
) -> pd.DataFrame:
    """`Pipeline.score`. A bad file among good ones gets a row with its `error`."""
    if dataset is not None:
        named = {"name": dataset} if isinstance(dataset, str) else plain_value("dataset", dataset)
        pipeline = pipeline.noting(dataset={"root": None} | named)
    device = next(pipeline.parameters(), torch.empty(0)).device
    is_column = isinstance(audio, pd.Series) and not pd.api.types.is_numeric_dtype(audio)
    given = list(audio) if is_column or isinstance(audio, list | tuple | Iterator) else [audio]
    if not given:
        raise InputError("There is no audio to score.")
    with recording_cautions(), tempfile.TemporaryDirectory(prefix="cidet-") as scratch:
        paths = [
            _as_file(each, sample_rate, Path(scratch, f"{n}.wav")) for n, each in enumerate(given)
        ]
        groups = [Recordings(path) for path in paths]
        judge = Judge(pipeline, device, dataset is not None)
        table = pd.concat([judge.tables(each)[0] for each in groups], ignore_index=True)
    if table["error"].notna().all():
        raise InputError("\n".join(table["error"]))
    table.attrs["notes"] = judge.notes()
    return table


def _as_file(audio: Any, sample_rate: int | None, scratch: Path) -> Path:
    """An array is written out, so that it is checked and resampled exactly as a file is."""
    if isinstance(audio, str | Path):
        return Path(audio).expanduser()
    samples = np.asarray(audio.detach().cpu() if isinstance(audio, torch.Tensor) else audio)
    samples = samples[0] if samples.ndim == 2 and len(samples) == 1 else samples  # as torchaudio's
    if samples.ndim != 1 or samples.dtype.kind not in "if":
        raise InputError(f"An array must hold one clip's samples; this has shape {samples.shape}.")
    check_count("The sample_rate of an array", sample_rate)
    soundfile.write(scratch, samples.astype(np.float32), sample_rate, "FLOAT")
    return scratch
