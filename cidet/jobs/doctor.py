"""Whether this machine can run cidet, and on what. Nothing here contacts a server."""

import os
import platform
import shutil
from collections.abc import Iterator
from typing import NamedTuple

import av
import numba
import numpy as np
import torch

from cidet import __version__, transforms
from cidet.errors import InputError
from cidet.models.vtr.tube import POINTS, fit_reflections
from cidet.runtime.cores import core_count
from cidet.training.recipe import Hardware, Recipe
from cidet.transforms.channel.formats import FORMATS, G711
from cidet.transforms.kernels.comparison import Agreement
from cidet.transforms.kernels.cuda import comparing_every_launch
from cidet.transforms.kernels.disk_cache import cache_folder, kernel_name
from cidet.transforms.kernels.usable_gpu import first_card, gpu_problem

_LENGTHS = 6000, 4321  # samples; uneven, so that there is padding


class Checkup(NamedTuple):
    subject: str
    text: str
    is_fault: bool = False

    def __str__(self) -> str:
        lines = ("FAULT: " * self.is_fault + self.text).splitlines()
        return f"{self.subject:11}" + f"\n{'':11}".join(lines)


def examine(accelerator: str = "auto", runs_kernels: bool = True) -> Iterator[Checkup]:
    """Beside a GPU that PyTorch cannot use, this gives the cure and goes on with the CPU."""
    versions = f"{__version__}, on Python {platform.python_version()} and torch {torch.__version__}"
    yield Checkup("cidet", versions)
    if accelerator != "cpu" and (problem := gpu_problem()):
        yield Checkup("GPU", problem, is_fault=True)
        accelerator = "cpu"
    hardware = Hardware.from_settings({"accelerator": accelerator})
    yield from _describe_hardware(hardware)
    yield from (_codecs(), _wandb(), _slurm())
    if runs_kernels:
        yield from check_kernels(hardware.device)


def _describe_hardware(hardware: Hardware) -> Iterator[Checkup]:
    cpu = f"{core_count()} CPU core(s) with {torch.backends.cpu.get_cpu_capability()}"
    compiler = f"Numba {numba.__version__}"
    if hardware.uses_cuda and (card := first_card()):
        from cidet.transforms.kernels import cuda_compiler  # slow to import

        yield Checkup("Device", f"{card}, the first of {torch.cuda.device_count()}; {cpu}")
        driver = "CUDA {}.{}".format(*card.driver)
        yield Checkup("Driver", f"{driver}; PyTorch was built for {torch.version.cuda}")
        compiler += f", {cuda_compiler.versions()}"
    else:
        yield Checkup("Device", cpu + ", since there is no GPU" * (hardware.accelerator != "cpu"))
    yield Checkup("Compiler", f"{compiler}; builds are kept in {cache_folder() or 'memory only'}")
    if (cache := hardware.cache) is not None:
        yield Checkup("Cache", f"up to {hardware.cache_gb:g} GB of clips in {cache.folder}")
    precision = hardware.precision_for(Recipe(max_epochs=1, batch_size=2, learning_rate=1))
    yield Checkup("Precision", f"{precision} in training; float32 in simulators and scoring")


def check_kernels(device: torch.device) -> Iterator[Checkup]:
    """One finding for each kernel on a GPU, and on a CPU one for all."""
    with comparing_every_launch() as agreements:
        try:
            run_every_kernel(device)
        except InputError as error:
            yield Checkup("Kernels", str(error), is_fault=True)
        else:
            yield Checkup("Kernels", "all run, forward and backward")
    by_kernel: dict[str, list[Agreement]] = {}
    for each in agreements:
        by_kernel.setdefault(kernel_name(each.kernel), []).append(each)
    for name, launches in by_kernel.items():
        worst = max(launches, key=lambda each: (each.is_wrong, each.error))
        if worst.is_wrong:
            yield Checkup("", f"{name} disagrees with the CPU: {worst}", is_fault=True)
        elif not any(each.is_telling for each in launches):
            yield Checkup("", f"{name} could not be compared with the CPU", is_fault=True)
        else:
            yield Checkup("", f"{name} agrees with the CPU, to {worst.error:.0e}")


def run_every_kernel(device: torch.device) -> None:
    """Every simulator, forward and backward, and VTR's fit."""
    random = np.random.default_rng(0)
    samples = np.arange(max(_LENGTHS))
    bursts = np.sin(samples / 500) ** 4 * random.normal(0, 0.1, (len(_LENGTHS), len(samples)))
    for name in transforms.__all__:
        kind = getattr(transforms, name)
        if isinstance(kind, type) and transforms.Simulator in kind.__mro__[1:]:
            clips = torch.tensor(bursts, dtype=torch.float32, device=device, requires_grad=True)
            heard = kind().to(device)(clips, _LENGTHS, range(len(_LENGTHS)))
            [gradient] = torch.autograd.grad(heard, clips, clips.detach().flip(1))
            _require_numbers(name, heard, gradient)
    reflections = fit_reflections(random.normal(0, 9, (3, POINTS)), device, steps=5)
    _require_numbers("VTR's fit", torch.from_numpy(reflections))


def _require_numbers(name: str, *results: torch.Tensor) -> None:
    if not all(each.isfinite().all() and each.any() for each in results):
        raise InputError(f"{name} gives only zeros, or values that are not finite")


def _codecs() -> Checkup:
    every = {"g711": G711["mu"], **FORMATS}
    present = [name for name, each in every.items() if each.encoder in av.codecs_available]
    text = f"PyAV {av.__version__} encodes {', '.join(present) or 'nothing'}"
    if missing := [name for name in every if name not in present]:
        text += f"; channels that need {', '.join(missing)} will not run"
    return Checkup("Codecs", text)


def _wandb() -> Checkup:
    """`wandb.login` may ask the server, so this only looks where that would look for a key."""
    import wandb
    from wandb.sdk.lib.wbauth import read_netrc_auth

    settings = wandb.Settings()
    settings.update_from_system_settings()
    settings.update_from_env_vars(dict(os.environ))
    host = settings.base_url
    if (mode := os.environ.get("WANDB_MODE")) in ("offline", "disabled"):
        return Checkup("W&B", f"{mode}, as WANDB_MODE asks")
    if settings.api_key or settings.identity_token_file or read_netrc_auth(host=host):
        return Checkup("W&B", f"online at {host}, with a login that was not tried")
    return Checkup("W&B", "offline, since there is no login")


def _slurm() -> Checkup:
    sbatch, job = shutil.which("sbatch"), os.environ.get("SLURM_JOB_ID")
    text = f"hydra/launcher=slurm will use {sbatch}" if sbatch else "no sbatch, so sweeps run here"
    return Checkup("Slurm", text + f"; this is job {job}" * bool(job))
