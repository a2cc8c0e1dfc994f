"""A GPU for machines without one. It replaces the driver, so it needs a process of its own.

Each launch goes through cidet's CUDA code, NVIDIA's bindings, compiler and linker, and into
`cuda_standin.c`. That runs what the compiler was given on the CPU, one thread after another, with
the parameters as the driver got them. It cannot show races, a card's speed, or faults in cuDNN.

`python -m tests.transforms.cuda_standin` prints the host's CPU time for each kernel's launch.
"""

import ctypes
import re
import subprocess
import tempfile
import time
import timeit
import traceback
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import llvmlite.binding as llvm
import torch

from cidet.transforms.kernels import cuda, disk_cache, launch
from cidet.transforms.kernels.disk_cache import kernel_name

launcher = import_module("cidet.transforms.kernels.launch")

GPU, STREAM = 1, 0xABC0
_LAUNCH_FAILED = 719
_pointer, _unsigned = ctypes.c_void_p, ctypes.c_uint
_OnLaunch = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, _unsigned, _unsigned, _pointer, ctypes.c_int, _pointer
)
# What turns NVIDIA's dialect of LLVM into the host's.
_TO_HOST = {
    r"(?m)^(target |!nvvm).*$": "",
    r"llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x": r"read_\1",
    r"llvm\.nvvm\.atomic\.load\.add\.f32[\w.]*": "atomic_add_float",
    r"___numba_atomic_double_add": "atomic_add_double",
    r"__nv_": "",  # libdevice's functions have the C library's names
    r" ?addrspace\(\d\)": "",
    r"addrspacecast": "bitcast",
}
_REGISTER = """
@{0} = global i32 0
define i32 @read_{0}() {{
  %value = load i32, ptr @{0}
  ret i32 %value
}}"""
_ATOMIC_ADD = """
define {0} @atomic_add_{0}(ptr %total, {0} %value) {{
  %old = atomicrmw fadd ptr %total, {0} %value monotonic
  ret {0} %old
}}"""
_PARAMETER = """
  %slot{0} = getelementptr ptr, ptr %parameters, i64 {0}
  %address{0} = load ptr, ptr %slot{0}
  %value{0} = load {1}, ptr %address{0}"""
# The last thread runs first, so that a kernel which relies on the CPU's order fails.
_GRID = """
declare void @"{entry}"({types})
define void @run_grid(ptr %parameters, i32 %blocks, i32 %threads) {{
start:{loads}
  store i32 %threads, ptr @ntid
  %all = mul i32 %blocks, %threads
  br label %next
next:
  %left = phi i32 [%all, %start], [%point, %next]
  %point = sub i32 %left, 1
  %block = udiv i32 %point, %threads
  %thread = urem i32 %point, %threads
  store i32 %block, ptr @ctaid
  store i32 %thread, ptr @tid
  call void @"{entry}"({values})
  %is_last = icmp eq i32 %point, 0
  br i1 %is_last, label %done, label %next
done:
  ret void
}}"""


class StandIn:
    """Tensors stay on the CPU, but from now on every launch takes the CUDA path."""

    def __init__(self, folder):
        torch.cuda.is_available()  # PyTorch settles this before there is a driver to find
        library, source = Path(folder, "libcuda.so.1"), Path(__file__).with_suffix(".c")
        flags = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"
        subprocess.run(["gcc", *flags, "-o", library, source], check=True)
        self._library = ctypes.CDLL(library)
        self.launched, self.cubins, self._sources = [], {}, {}
        self.after_launch = lambda: None
        self._on_launch = _OnLaunch(self._run)
        self.execute(True)

        # Numba looks for the driver when it is imported.
        cuda_compiler = import_module("cidet.transforms.kernels.cuda_compiler")
        nvvm = import_module("numba.cuda.cudadrv.nvvm")
        self._compile_ir, nvvm.compile_ir = nvvm.compile_ir, self._note_source
        self._compile, cuda_compiler.compile_cubin = cuda_compiler.compile_cubin, self._note_cubin
        cuda.cache_folder = lambda: Path(folder)
        cuda.built_once = partial(_built_once, Path(folder))
        torch._C._cuda_getCurrentRawStream = {GPU: STREAM}.__getitem__
        launcher.run_on_cpu = partial(launcher.run_on_cuda, GPU)

    def set(self, **variables):
        for name, value in variables.items():
            if isinstance(value, str):
                (ctypes.c_char * 64).in_dll(self._library, name).value = value.encode()
            else:
                ctypes.c_int.in_dll(self._library, name).value = value

    def execute(self, is_on):
        hook = ctypes.cast(self._on_launch, _pointer).value
        _pointer.in_dll(self._library, "on_launch").value = hook if is_on else None

    def _note_source(self, modules, **options):
        self._last_source = modules
        return self._compile_ir(modules, **options)

    def _note_cubin(self, *arguments):
        code, name = self._compile(*arguments), arguments[-1]
        self.cubins[name], self._sources[name] = code, tuple(self._last_source)
        return code

    def _run(self, name, blocks, threads, parameters, gpu, stream):
        try:
            name = name.decode()
            assert (gpu, stream) == (GPU, STREAM)
            assert f".text.{name}\0".encode() in self.cubins[name]
            self.launched.append(name)
            _built_for_host(self._sources[name])[0](parameters, blocks, threads)
            self.after_launch()
        except Exception:  # ctypes would drop it
            traceback.print_exc()
            return _LAUNCH_FAILED
        return 0


def _built_once(folder, *arguments):
    """Not from an earlier process, which has taken its record of the compiler's input with it."""
    with patch.object(disk_cache, "cache_folder", lambda: folder):
        return disk_cache.built_once(*arguments)


@cache
def _built_for_host(sources):
    """The function that runs a grid, and the engine that owns its code."""
    modules = []
    for text in sources:
        for pattern, replacement in _TO_HOST.items():
            text = re.sub(pattern, replacement, text)
        modules.append(llvm.parse_assembly(text))
    whole = modules[0]
    entry = next(each for each in whole.functions if not each.is_declaration)
    name, types = entry.name, [str(each.type) for each in entry.arguments]
    glue = [*map(_REGISTER.format, ["tid", "ctaid", "ntid"])]
    glue += map(_ATOMIC_ADD.format, ["float", "double"])
    loads = "".join(_PARAMETER.format(*each) for each in enumerate(types))
    values = ", ".join(f"{kind} %value{n}" for n, kind in enumerate(types))
    glue.append(_GRID.format(entry=name, types=", ".join(types), loads=loads, values=values))
    for module in (*modules[1:], llvm.parse_assembly("".join(glue))):
        whole.link_in(module)
    machine = llvm.Target.from_default_triple().create_target_machine(opt=0)
    engine = llvm.create_mcjit_compiler(whole, machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, _pointer, _unsigned, _unsigned)
    return signature(engine.get_function_address("run_grid")), engine


def print_host_times():
    from cidet.jobs.doctor import run_every_kernel

    launches = {}
    with tempfile.TemporaryDirectory() as folder:
        stand_in, run = StandIn(folder), launcher.run_on_cpu

        def keep(kernel, grid, arguments, scratch):
            launches[kernel] = partial(launch, kernel, grid, *arguments, scratch=scratch)
            run(kernel, grid, arguments, scratch)

        launcher.run_on_cpu = keep
        run_every_kernel(torch.device("cpu"))
        launcher.run_on_cpu = run
        stand_in.execute(False)
        for kernel, again in launches.items():
            seconds = min(timeit.repeat(again, timer=time.process_time, number=500)) / 500
            print(f"{kernel_name(kernel):45} {seconds * 1e6:5.1f} µs")


if __name__ == "__main__":
    print_host_times()
