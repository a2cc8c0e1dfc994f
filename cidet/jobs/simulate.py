"""What an implant user would hear of a file or folder."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from cidet.data import write_audio
from cidet.data.recordings import Recordings, read_with_caution
from cidet.data.speech import USUAL_LEVEL_DBFS, set_speech_level
from cidet.errors import InputError
from cidet.io.spreadsheets import write_csv
from cidet.jobs.job import Job, folder_name
from cidet.settings import check_choice, check_number
from cidet.training.frozen import loaded_chain
from cidet.training.recipe import Hardware
from cidet.training.seeds import carrier_seed
from cidet.transforms import Chain, Population, Simulator
from cidet.transforms.channel.base import recordings_in
from cidet.transforms.gmt.fitting import Fittings
from cidet.transforms.implant.simulator import ImplantSimulator

log = logging.getLogger(__name__)


def simulate(job: Job) -> tuple[str, Recordings]:
    """Gives words for what was done, and the recordings with their failures."""
    settings = _with_one_level(job)
    chain = loaded_chain(settings)
    simulator, label = chain.simulator, chain.label
    recordings_in(chain)  # or every file would fail for it
    level_dbfs = _speech_level_dbfs(job, settings, simulator)
    device = Hardware.from_settings(settings["trainer"]).device
    check_choice("plot", settings["plot"], [True, False])
    check_number("plot_start_s", settings["plot_start_s"], at_least=0)
    check_number("plot_duration_s", settings["plot_duration_s"], above=0, at_most=60)
    output_dir = job.folder(folder_name(f"simulated-{label}")).path.resolve()
    recordings = Recordings(job.path("audio"), output_dir)
    targets = _targets(recordings, output_dir)
    fittings_file = output_dir / "fittings.csv"
    further = [target.with_suffix(".png") for target in targets.values()] * settings["plot"]
    further += [fittings_file] * isinstance(simulator, Population)
    outputs = [*targets.values(), *further]
    _refuse_overwriting_inputs(recordings, outputs)
    job.check_overwrite(outputs)

    span_s = (settings["plot_start_s"], settings["plot_duration_s"]) if settings["plot"] else None
    fittings = []
    for file in recordings:
        own = chain
        if isinstance(simulator, Population):
            member = simulator.member(carrier_seed(file.stem))
            own = chain.changed({"simulator": member})
            name = targets[file].relative_to(output_dir).as_posix()
            fitting = {key: member[key] for key in Fittings._fields}
            fittings.append({"file": name, "maker": member["name"], **fitting})
        with recordings.attempt(file):
            _simulate_file(file, targets[file], own, level_dbfs, device, span_s)
    if fittings:
        write_csv(fittings_file, pd.DataFrame(fittings))
    # Without overwrite, the folder keeps the files of earlier calls, and so their cautions too.
    recordings.store_cautions(output_dir, keeps_earlier=not settings["overwrite"])
    done = len(targets) - len(recordings.failures)
    level = "" if level_dbfs is None else f", with their speech at {level_dbfs:g} dBFS"
    summary = f"Simulated {done:,} of {len(targets):,} files through {label}{level}."
    return f"{summary}\nResults: {output_dir}", recordings


def _with_one_level(job: Job) -> dict[str, Any]:
    """A chosen speech_level_dbfs takes the place of the simulator's default level."""
    settings, key = job.settings, "presentation_db_spl"
    is_default = settings["simulator"].get(key) == 65 and f"simulator.{key}" not in job.chosen
    if settings["speech_level_dbfs"] == "auto" or not is_default:
        return settings
    return settings | {"simulator": settings["simulator"] | {key: None}}


def _speech_level_dbfs(job: Job, settings: dict[str, Any], simulator: Simulator) -> float | None:
    """An implant mutes the soft parts of a quiet recording, where a vocoder only scales them."""
    given, key = settings["speech_level_dbfs"], "presentation_db_spl"
    has_own_level = settings["simulator"].get(key) is not None
    if given == "auto":
        has_own_level |= f"simulator.{key}" in job.chosen
        is_implant = any(
            isinstance(part, ImplantSimulator | Population) for part in simulator.modules()
        )
        return USUAL_LEVEL_DBFS if is_implant and not has_own_level else None
    if given is not None:
        check_number("speech_level_dbfs", given, at_least=-120, at_most=0)
        if has_own_level:
            raise InputError(f"Set either speech_level_dbfs or simulator.{key}, not both.")
    return given


def _simulate_file(
    file: Path,
    target: Path,
    chain: Chain,
    level_dbfs: float | None,
    device: torch.device,
    plot_span_s: tuple[float, float] | None,
) -> None:
    simulator, label, seeds = chain.to(device).simulator, chain.label, [carrier_seed(file.stem)]
    samples = read_with_caution(file, simulator.sample_rate).samples
    if not samples.any():
        log.warning("%s is digital silence, and so is its simulation.", file)
    if level_dbfs is not None:
        set_speech_level(samples, simulator.sample_rate, level_dbfs)
    original = torch.from_numpy(samples)[None].to(device)
    for stage in list(chain.stages.values())[:-1]:  # The figure shows what reaches the implant.
        original = stage(original, seeds=seeds).detach()
    heard = simulator(original, seeds=seeds).detach()
    if original.any() and not heard.any():
        raise InputError(f"{file} is too quiet for {label} to pass on any sound.")
    write_audio(target, heard[0].cpu().numpy(), simulator.sample_rate)
    if plot_span_s is not None:
        from cidet.jobs.simulation_figure import save_simulation_figure

        path, title = target.with_suffix(".png"), f"{file.name} through {label}"
        save_simulation_figure(path, title, simulator, original, heard, *plot_span_s)


def _targets(recordings: Recordings, output_dir: Path) -> dict[Path, Path]:
    """The same tree, in WAV. Files that differ only in their ending keep it: a.mp3.wav."""
    mirrored = {file: output_dir / file.relative_to(recordings.root) for file in recordings.files}
    stems = Counter(str(path.with_suffix("")).casefold() for path in mirrored.values())
    targets = {}
    for file, path in mirrored.items():
        is_shared = stems[str(path.with_suffix("")).casefold()] > 1
        targets[file] = path.with_name(f"{path.name if is_shared else path.stem}.wav")
    (commonest, count), *_ = Counter(targets.values()).most_common(1)
    if count > 1:
        raise InputError(f"Two files would both become {commonest}. Rename one of them.")
    return targets


def _refuse_overwriting_inputs(recordings: Recordings, outputs: list[Path]) -> None:
    inputs = {_identity(file) for file in recordings.files if file.exists()}
    existing = [path for path in outputs if path.exists()]
    if clashes := [path for path in existing if _identity(path) in inputs]:
        raise InputError(
            f"{clashes[0]} is an input and would be overwritten. Choose another output_dir."
        )


def _identity(path: Path) -> tuple[int, int]:
    """The same for two names of one file, whether through links or letter case."""
    status = path.stat()
    return status.st_dev, status.st_ino
