"""The CUDA path: on a GPU where there is one, and through a stand-in driver everywhere."""

import ast
import io
import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import cidet
from cidet.errors import InputError
from cidet.jobs import doctor
from cidet.training.recipe import Hardware
from cidet.transforms import ACE, CIS, GMT, MVC, ChannelVocoder, HiRes120, Population
from cidet.transforms.kernels import comparison, compiled, cpu, cuda, launch, where
from cidet.transforms.kernels.cpu import run_on_cpu
from cidet.transforms.kernels.usable_gpu import require_usable_gpu
from cidet.transforms.precision import full_precision
from tests.signals import babble, snr_db
from tests.transforms.cuda_standin import launcher

CPU = torch.device("cpu")
CPU_ONLY = ".parts.cpu."  # layers that a GPU leaves to cuDNN
SIMULATORS = {
    "gmt": GMT(),
    "gmt_noise": GMT(carrier="noise", presentation_db_spl=65),
    "mvc": MVC(),
    "hires120": HiRes120(),
    "ace": ACE(),
    "cis": CIS(carrier="tone"),
    "gmt_population": Population(makers="gmt"),
    "noise_spread": ChannelVocoder(envelope="hilbert", synthesis_slope_db_per_octave=12),
    "tones": ChannelVocoder(carrier="tone", peaks=4, residual_hearing_hz=300),
}
every_simulator = pytest.mark.parametrize("simulator", SIMULATORS.values(), ids=SIMULATORS)


def with_stand_in(scenario):
    """Makes a test that runs `scenario(stand_in)` in a fresh process."""

    @pytest.mark.skipif(sys.platform != "linux", reason="CUDA's packages are for Linux only")
    def test(tmp_path):
        program = (
            "from tests.transforms.cuda_standin import StandIn;"
            f"from tests.transforms.test_cuda import {scenario.__name__} as test;"
            f"test.scenario(StandIn({str(tmp_path)!r}))"
        )
        root = Path(__file__).parents[2]
        done = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()

    test.scenario = scenario
    return test


def split_as_on_a_gpu():
    return patch.object(torch.Tensor, "is_cpu", False)


def kernels_in_the_source():
    """The compiled functions that nothing calls, for only `launch` can then run them."""
    package, kernels, called = Path(cidet.__file__).parent, set(), set()
    for path in package.rglob("*.py"):
        module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef) and "compiled" in map(
                ast.unparse, node.decorator_list
            ):
                kernels.add((module, node.name))
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                called |= {(module, node.func.id), (None, node.func.id)}
            elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                called.add((None, node.func.attr))
    return {
        (module, name)
        for module, name in kernels
        if (module if name.startswith("_") else None, name) not in called and CPU_ONLY not in module
    }


@with_stand_in
def test_every_kernel_agrees_with_the_cpu(stand_in):
    with cuda.comparing_every_launch() as agreements, split_as_on_a_gpu():
        doctor.run_every_kernel(CPU)
    checked = {
        (each.kernel.__module__, each.kernel.__name__) for each in agreements if each.is_telling
    }
    expected = kernels_in_the_source()
    assert checked == expected, f"doctor.run_every_kernel must cover {checked ^ expected}"
    assert [each for each in agreements if each.is_wrong or not each.error < 1e-4] == []

    # Once trusted, and judged by other means than cidet's own comparison.
    clips, before = torch.stack([babble(1500, seed) for seed in range(2)]), len(stand_in.launched)
    on_gpu = [output_and_gradient(each, clips, [1500, 901]) for each in (GMT(), MVC())]
    assert len(stand_in.launched) > before + 20
    launcher.run_on_cpu = run_on_cpu
    on_cpu = [output_and_gradient(each, clips, [1500, 901]) for each in (GMT(), MVC())]
    assert min(map(snr_db, sum(on_gpu, ()), sum(on_cpu, ()))) > 80


def output_and_gradient(simulator, clips, lengths):
    clips = clips.clone().requires_grad_()
    output = simulator(clips, lengths, range(1, len(clips) + 1))
    (output * clips.detach().flip(1)).sum().backward()
    return output.detach().cpu(), clips.grad.cpu()


@compiled
def _scale(clip, row, lane, values, factor, offset, result):
    result[clip, row, lane] = values[clip, row, lane] * factor + offset


def scaled(values, result=None):
    result = torch.full_like(values, torch.nan) if result is None else result
    launch(_scale, values.shape, values, 0.5, -3, result)
    return result


@with_stand_in
def test_a_build_is_trusted_on_a_card_only_once_it_has_agreed(stand_in):
    values, result = torch.arange(480.0).view(2, 5, 48), torch.zeros(2, 5, 48)
    expected = values / 2 - 3

    def is_compared(values):
        with patch.object(comparison, "run_on_cpu", wraps=run_on_cpu) as cpu:
            assert torch.equal(scaled(values), values / 2 - 3)
        return cpu.called

    assert scaled(values[:0]).shape == (0, 5, 48) and not stand_in.launched
    assert is_compared(torch.full_like(values, 6))  # writes only zeros, which prove little
    assert is_compared(values) and not is_compared(values)
    cuda._builds.clear()  # as in the next command
    assert not is_compared(values) and len(stand_in.cubins) == 1
    with patch.object(comparison, "run_on_cpu", wraps=run_on_cpu) as on_cpu:
        for mode in (0, 1, 0, 1):
            launch(_scale, values.shape, values, 0.5, mode, torch.full_like(values, torch.nan))
    assert on_cpu.call_count == 2

    with ThreadPoolExecutor(1) as backward_thread:  # it has no context
        assert torch.equal(backward_thread.submit(scaled, values).result(), expected)
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("default")
        for _ in range(2):
            warnings.warn("once only", stacklevel=1)
            scaled(values)
    assert len(shown) == 1

    stand_in.after_launch = lambda: result[1, 4].mul_(1.01)
    for change in ({"card_name": "Another"}, {"driver_version": 13020}, {"capability": 120}):
        stand_in.set(**change)
        for _ in range(2):
            cuda._builds.clear()
            with pytest.raises(InputError, match=r"scale gives other numbers.* 48 of 480 values"):
                scaled(values, result.fill_(-9))
    assert len(stand_in.cubins) == 2

    with patch.object(doctor, "run_every_kernel", lambda _: scaled(values, result.fill_(-9))):
        *_, finding = doctor.check_kernels(CPU)
    assert finding.is_fault and "scale disagrees" in finding.text


@with_stand_in
def test_a_gpu_that_pytorch_cannot_use_is_refused_with_the_cure(stand_in):
    # As in PyTorch's own table of its releases.
    targets = {"12.6": [50, 60, 70, 75, 80, 86, 90], "13.0": [75, 80, 86, 90, 100, 120], None: []}
    for built_for, driver, capability, cure in [
        ("13.0", 13000, 90, None),
        ("13.0", 13020, 89, None),
        ("12.6", 12020, 70, None),
        ("12.6", 13000, 90, None),
        ("13.0", 12040, 80, "needs CUDA 13, and the driver has 12.4.*cu126"),
        ("13.0", 13000, 70, "no code for that card.*cu126"),
        ("12.6", 13000, 120, r"no code for that card.*: pip install \."),
        (None, 13000, 90, r"without CUDA.*: pip install \."),
        ("13.0", 12080, 100, "updated to 580"),
        ("12.6", 11080, 70, "updated to 525"),
        ("13.0", 13000, 61, "from Volta"),
    ]:
        stand_in.set(driver_version=driver, capability=capability)
        torch.version.cuda = built_for
        torch.cuda.get_arch_list = [f"sm_{each}" for each in targets[built_for]].copy
        torch.cuda.is_available = lambda: True
        if cure is None:
            require_usable_gpu()
            continue
        with pytest.raises(InputError, match=f"(?s){cure}.*accelerator=cpu"):
            require_usable_gpu()
    with pytest.raises(InputError, match="from Volta"):
        Hardware()
    assert Hardware("cpu").device == CPU
    [fault] = [each for each in doctor.examine(runs_kernels=False) if each.is_fault]
    assert "Stand-in (compute capability 6.1)" in fault.text

    stand_in.set(capability=80, driver_version=13010)
    torch.cuda.device_count, torch.cuda.is_bf16_supported = lambda: 2, lambda **_: True
    page = "\n".join(map(str, doctor.examine(runs_kernels=False)))
    assert re.search(r"(?s)the first of 2.*CUDA 13.1.*NVVM 1[23]\.\d+, nvJitLink.*bfloat16", page)

    stand_in.set(init_status=803)
    with pytest.raises(InputError, match="SYSTEM_DRIVER_MISMATCH"):
        require_usable_gpu()
    stand_in.set(init_status=100)  # no device, as in a Slurm job that asked for none
    require_usable_gpu()


@compiled
def _above(clip, row, lane, values, threshold, result):
    value = values[clip, row, lane]
    result[clip, row, lane] = where(value >= threshold, value, 0 - value)


def judged(values, spoil):
    """A GPU that computes as the CPU does, after which `spoil` changes its result."""
    arguments = values, 1, torch.full_like(values, torch.nan)

    def run():
        run_on_cpu(_above, values.shape, arguments, 0)
        spoil(arguments[2].view(-1))

    found = comparison.compare_with_cpu(_above, values.shape, arguments, 0, run)
    return "wrong" if found.is_wrong else "trusted" if found.is_telling else "undecided"


@pytest.mark.parametrize(
    ("ties", "spoil", "verdict"),
    [
        (0, lambda result: result.mul_(1 + 1e-5), "trusted"),
        (0, lambda result: result[:3].neg_(), "trusted"),
        (0, lambda result: result.mul_(1.005), "wrong"),
        (0, lambda result: result[:32].neg_(), "wrong"),
        (0, lambda result: result[-16:].fill_(torch.nan), "wrong"),
        (32, lambda result: result[:32].neg_(), "trusted"),
        (32, lambda result: result[:200].neg_(), "wrong"),
        (1600, lambda result: result.neg_(), "undecided"),
    ],
)
def test_rounding_is_told_from_a_fault(ties, spoil, verdict):
    values = torch.linspace(2, 3, 1600)
    values[:ties] = 1
    assert judged(values.view(2, 50, 16), spoil) == verdict


def test_a_card_is_not_blamed_for_input_with_nan():
    values = torch.linspace(2, 3, 1600).view(2, 50, 16)
    values[0] = torch.nan
    assert judged(values, lambda result: result.nan_to_num_()) == "undecided"


def test_the_wait_for_the_compiler_is_explained_only_when_there_is_one(tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    for is_first in (True, False):
        cpu._build.cache_clear()
        with redirect_stderr(Terminal()) as shown:
            scaled(torch.ones(1, 1, 16))
        assert ("Compiling" in shown.getvalue()) == is_first


def test_full_precision_overrides_the_users_choice_of_tf32():
    products = torch.backends.cuda.matmul
    torch.set_float32_matmul_precision("high")
    try:
        with full_precision(CPU):
            assert products.fp32_precision == "ieee"
        assert products.fp32_precision == "tf32"
    finally:
        torch.set_float32_matmul_precision("highest")


@every_simulator
@pytest.mark.parametrize("width", [5000, 300000], ids=["whole", "in_pieces"])
def test_nothing_leaves_the_device_or_waits_for_it(simulator, width, monkeypatch):
    """The meta device holds no values, so reading one back or mixing in a CPU tensor fails."""
    devices = set()

    def record(kernel, grid, arguments, scratch):
        used = {each.device.type for each in arguments if torch.is_tensor(each)}
        if used == {"cpu"}:  # a constant table, which other tests will use too
            run_on_cpu(kernel, grid, arguments, scratch)
        else:
            devices.update(used)

    monkeypatch.setattr(launcher, "run_on_cpu", record)
    clips = torch.empty(3, width, device="meta", requires_grad=True)
    output = simulator(clips, torch.tensor([5000, 10, 300]), torch.arange(3, device="meta"))
    output.sum().backward()
    assert output.is_meta and output.shape == clips.grad.shape == clips.shape
    assert devices == {"meta"}


@pytest.mark.parametrize(
    "simulator", [GMT(), HiRes120(block_ms=0.5, decay_ms=10), ACE(), CIS(block_ms=5, decay_ms=0.5)]
)
def test_splitting_over_time_as_a_gpu_does_changes_nothing(simulator):
    clips, lengths = torch.stack([babble(9000, seed) for seed in range(2)]), [9000, 5001]
    clips[0, 2000:7000] = 0
    whole = output_and_gradient(simulator, clips.double(), lengths)
    with split_as_on_a_gpu():
        split = output_and_gradient(simulator, clips.double(), lengths)
    assert min(map(snr_db, split, whole)) > 130


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@every_simulator
def test_a_gpu_agrees_with_the_cpu(simulator):
    # In float64, so that rounding flips none of the discrete choices.
    clips = torch.stack([babble(40000, seed, dtype=torch.float64) for seed in range(3)])
    lengths = [40000, 25001, 700]
    results = (output_and_gradient(simulator, clips.to(each), lengths) for each in ("cuda", "cpu"))
    assert min(map(snr_db, *results)) > 80
