import sys

import pytest
import torch

from cidet.errors import InputError
from cidet.models import build_detector


def test_name_is_only_a_label_and_settings_are_left_alone():
    settings = {"name": "air", "architecture": "aasist", "crop_s": 1}
    detector = build_detector(settings)
    assert (type(detector).__name__, detector.crop_samples) == ("AASIST", 16000)
    assert settings == {"name": "air", "architecture": "aasist", "crop_s": 1}


def test_default_crops_are_the_published_ones():
    assert build_detector({"architecture": "aasist"}).crop_samples == 64_600
    assert build_detector({"architecture": "air"}).crop_frames == 750


@pytest.mark.parametrize(
    "architecture", ["aasist_l", "detector", "parts", "parts.crops", "this", "", None, ["air"]]
)
def test_only_detector_modules_are_architectures(architecture):
    modules = set(sys.modules)
    with pytest.raises(InputError, match="must be one of aasist, air"):
        build_detector({"architecture": architecture})
    assert set(sys.modules) == modules


@pytest.mark.parametrize(
    ("architecture", "setting", "value"),
    [
        ("aasist", "spoof_margin", 0.2),
        ("aasist", "crop_s", 0.28),
        ("aasist", "crop_s", "4"),
        ("aasist", "crop_s", True),
        ("aasist", "crop_s", float("nan")),
        ("aasist", "channels", []),
        ("aasist", "channels", 32),
        ("aasist", "channels", [32, 0]),
        ("aasist", "branch_width", 32.5),
        ("aasist", "branch_pool_ratio", 1.5),
        ("aasist", "node_temperature", 0),
        ("aasist", "bonafide_weight", 1),
        ("air", "crop_s", 0.08),
        ("air", "crop_s", None),
        ("air", "spoof_margin", 0.95),
        ("air", "weight_decay", -1e-4),
        ("air", "halving_epochs", 0),
    ],
)
def test_bad_settings_are_named(architecture, setting, value):
    with pytest.raises(InputError, match=setting):
        build_detector({"architecture": architecture, setting: value})


@pytest.mark.parametrize(("architecture", "crop_s"), [("aasist", 0.281375), ("air", 0.09)])
def test_the_shortest_crop_trains_on_a_single_clip(architecture, crop_s):
    torch.manual_seed(0)
    detector = build_detector({"architecture": architecture, "crop_s": crop_s})
    detector.loss(torch.randn(1, 8000), torch.tensor([8000]), torch.tensor([True])).backward()
    assert all(parameter.grad.isfinite().all() for parameter in detector.parameters())
