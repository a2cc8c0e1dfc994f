"""Detectors. Each module beside `detector` is one architecture, and names its class `DETECTOR`."""

import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any

from cidet.extensions import user_class
from cidet.models.detector import Clips, Detector, GradientDetector
from cidet.settings import check_arguments

__all__ = ["Clips", "Detector", "GradientDetector", "build_detector"]


def build_detector(settings: Mapping[str, Any]) -> Detector:
    """An untrained detector, from plain values as stored in YAML files and checkpoints.

    `architecture` names a module of this package or of the user's config folders, `name` is only a
    label, and the rest are arguments of the detector's constructor.
    """
    arguments = dict(settings)
    arguments.pop("name", None)
    architecture = arguments.pop("architecture", None)
    # Settings may come from a stranger's checkpoint, so only a listed module is ever imported.
    if architecture in _architectures():
        detector_class = importlib.import_module(f"{__name__}.{architecture}").DETECTOR
    else:
        detector_class = user_class("detector", architecture, Detector, _architectures())
    check_arguments(f"{architecture} detector", detector_class, arguments)
    return detector_class(**arguments)


def _architectures() -> list[str]:
    modules = pkgutil.iter_modules(__path__)
    return [module.name for module in modules if not module.ispkg and module.name != "detector"]
