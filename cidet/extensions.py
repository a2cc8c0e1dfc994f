"""Detectors and simulators from the user's config folders: GROUP/NAME.py beside NAME.yaml."""

import hashlib
import importlib
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

from cidet.config_folder import option_files
from cidet.errors import InputError, did_you_mean


def user_class(group: str, name: object, base: type, built_in: Iterable[str]) -> type:
    """The class that the module `name` sets as DETECTOR or SIMULATOR.

    `name` may come from a stranger's checkpoint. It is only ever looked up among the options that
    the user has put on offer, and never made into a path or an import.
    """
    modules = (file.with_suffix(".py") for file in option_files(group).values())
    offered = {module.stem: module for module in modules if module.is_file()}
    if not isinstance(name, str) or name not in offered:
        known = [*built_in, *offered]
        raise InputError(
            f"The {group} must be one of {', '.join(known)}; not {name!r}."
            f"{did_you_mean(name, known)}\nFor one of your own, add --config-dir DIR, "
            f"where DIR/{group}/ holds its .py and .yaml files under one name."
        )
    kind = getattr(_import(offered[name]), group.upper(), None)
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise InputError(
            f"{offered[name]} must set {group.upper()} to a subclass of {base.__name__}."
        )
    return kind


def _import(file: Path) -> ModuleType:
    """Each config folder is a package, so relative imports work and no library is shadowed."""
    if "." in file.stem:
        raise InputError(f"Python cannot import {file}. Name it without the first dot.")
    folder = file.parents[1]
    package = f"cidet_user_{hashlib.sha256(bytes(folder)).hexdigest()[:8]}"
    if package not in sys.modules:
        spec = ModuleSpec(package, None)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[package] = module_from_spec(spec)
    return importlib.import_module(f"{package}.{file.parent.name}.{file.stem}")
