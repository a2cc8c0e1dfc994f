"""Keeps compiled kernels on disk, so that only the first command waits for the compiler."""

import hashlib
import inspect
import logging
import math
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import platformdirs

from cidet.io.files import atomic_path, short_digest
from cidet.runtime.caches import private_folder_in, user_folder
from cidet.runtime.progress import progress_bar

log = logging.getLogger(__name__)

Kernel = Callable[..., None]

_HARMLESS_SETTINGS = "NUMBA_CACHE_DIR", "NUMBA_NUM_THREADS"


def build_name(kernel: Kernel, *variant: object) -> str:
    """Changes with all that shapes a build: the kernel, this package and `variant`."""
    shaping = _compiler(), _as_compiled(kernel), variant
    digest = short_digest(_digest_with(Path(__file__).parent), repr(shaping))
    return f"{kernel_name(kernel).replace('.', '_')}_{digest}"


@cache
def _compiler() -> tuple[object, ...]:
    """Its versions and its settings, which can name another CPU or switch off optimisation."""
    names = sorted(name for name in os.environ if name.startswith("NUMBA_"))
    settings = {name: os.environ[name] for name in names if name not in _HARMLESS_SETTINGS}
    return sys.version_info[:2], version("numba"), version("llvmlite"), settings


def _as_compiled(value: Any, names: Sequence[str] = (), callers: tuple[Any, ...] = ()) -> Any:
    """What Numba sees: bytecode, and the constants and functions that it names, wherever they are.

    Of a module it sees the attributes in `names`.
    """
    if isinstance(value, FunctionType):
        if value in callers:  # an attribute may share its name
            return callers.index(value)
        names, known = _names_in(value.__code__), value.__globals__
        cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
        named = tuple(known[name] for name in names if name in known)
        return _as_compiled(
            (value.__code__, value.__defaults__, cells, named), names, (*callers, value)
        )
    if isinstance(value, CodeType):
        shape = value.co_argcount, value.co_flags, value.co_names
        return value.co_code, shape, _as_compiled(value.co_consts)
    if isinstance(value, ModuleType):
        if value in (np, math):
            return value.__name__
        named = tuple(vars(value)[name] for name in names if name in vars(value))
        return _as_compiled(named, [name for name in names if name not in vars(value)], callers)
    if isinstance(value, tuple):
        return getattr(value, "_fields", ()), [_as_compiled(each, names, callers) for each in value]
    if isinstance(value, np.ndarray | np.generic):  # their repr may be rounded
        return value.dtype.str, value.shape, short_digest(value.tobytes())
    return value


def _names_in(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *chain.from_iterable(map(_names_in, inner))]


def kernel_name(kernel: Kernel) -> str:
    """Such as gmt.nerve.follow."""
    return ".".join([*kernel.__module__.split(".")[2:], kernel.__name__.lstrip("_")])


def built_once(kernel: Kernel, file_name: str, compile_anew: Callable[[], bytes]) -> bytes:
    """A wait for the compiler is explained once in a log, and for each kernel on a terminal."""
    folder = cache_folder()
    if folder and (folder / file_name).exists():
        return (folder / file_name).read_bytes()
    _explain_the_wait()
    with progress_bar(f"Compiling {kernel_name(kernel)}", 1, "kernel"):
        code = compile_anew()
    if folder:
        with suppress(OSError), atomic_path(folder / file_name) as unfinished:
            unfinished.write_bytes(code)
    return code


@cache
def _explain_the_wait() -> None:
    log.info("Compiling kernels for this machine. Later commands will not wait for these.")


def cache_folder() -> Path | None:
    return _cache_folder(os.environ.get("NUMBA_CACHE_DIR", ""))


def source_digest(function: Callable[..., Any]) -> str:
    """Covers this package, and the function's own folder, whose constants it may use."""
    return _digest_with(Path(inspect.getfile(function)).parent)


@cache
def _digest_with(folder: Path) -> str:
    sources = sorted({*Path(__file__).parent.glob("*.py"), *folder.glob("*.py")})
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@cache
def _cache_folder(chosen: str) -> Path | None:
    """A folder that others can write to would let them choose the code that runs."""
    if chosen:
        if folder := private_folder_in(Path(chosen).absolute()):
            return folder
        log.info("NUMBA_CACHE_DIR is not used: it is read-only, or other users can write there.")
    users_caches = user_folder(platformdirs.user_cache_path, "cidet").parent
    for parent in (Path(__file__).with_name("__pycache__"), users_caches):
        if folder := private_folder_in(parent):
            return folder
    return private_folder_in(Path(tempfile.gettempdir()))
