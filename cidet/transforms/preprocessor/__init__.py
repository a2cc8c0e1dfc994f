"""Processing before the implant that is learned through it, to keep fakes noticeable."""

from cidet.transforms.preprocessor.stages import (
    FrozenPreprocessor,
    LearnedPreprocessor,
    Preprocessor,
)

__all__ = ["FrozenPreprocessor", "LearnedPreprocessor", "Preprocessor"]
