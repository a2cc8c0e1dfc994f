"""Taking the pre-processor out of a checkpoint, for use before any detector or listener."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cidet.errors import InputError
from cidet.transforms.build import build_stage
from cidet.transforms.chain import Chain
from cidet.transforms.preprocessor import FrozenPreprocessor, LearnedPreprocessor

_NAMING = {"name", "digest", "weights_file"}


def load_preprocessor(path: str | Path) -> FrozenPreprocessor:
    """The [pre-processor](preprocessor.md) in a checkpoint, frozen, for `Chain(preprocessor=...)`.

    Its `exported()` gives a `torch.export` program.
    """
    from cidet.training.checkpoint import CHAIN_PREFIX, Checkpoint  # `simulate` seldom needs it

    checkpoint, prefix = Checkpoint.load(Path(path).expanduser()), f"{CHAIN_PREFIX}preprocessor."
    if (settings := checkpoint.description.chain.get("preprocessor")) is None:
        raise InputError(f"{path} holds no pre-processor. Train one with preprocessor=learned.")
    stage, weights = build_stage("preprocessor", settings), checkpoint.weights
    own = {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}
    try:
        stage.load_state_dict(own)
    except (RuntimeError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is damaged: its pre-processor's weights do not fit.") from error
    frozen = stage.frozen() if isinstance(stage, LearnedPreprocessor) else stage
    frozen.refuse_untrained()
    frozen.known_clips = checkpoint.known_clips
    return frozen


def frozen_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """A job's, for a pre-processor with a `weights_file`. The digest identifies it."""
    usual = {k: p.default for k, p in inspect.signature(LearnedPreprocessor).parameters.items()}
    for key in (k for k in given.keys() - _NAMING if given[k] != usual.get(k)):
        raise InputError(f"A weights_file is used as it was trained. Leave out preprocessor.{key}.")
    digest = loaded_preprocessor(given).digest
    return {"name": "frozen", "digest": digest, "weights_file": given["weights_file"]}


def loaded_preprocessor(settings: Mapping[str, Any]) -> FrozenPreprocessor:
    """That in `weights_file`, which must still be the one with any `digest`."""
    frozen = load_preprocessor(file := settings["weights_file"])
    if (digest := settings.get("digest", frozen.digest)) != frozen.digest:
        raise InputError(f"{file} no longer holds pre-processor {digest}, but {frozen.digest}.")
    return frozen


def with_preprocessor_loaded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A chain's settings, with the stage itself in place of a pre-processor that names a file."""
    if (own := settings.get("preprocessor")) and own.get("weights_file") is not None:
        return {**settings, "preprocessor": loaded_preprocessor(own)}
    return dict(settings)


def loaded_chain(settings: Mapping[str, Any]) -> Chain:
    """That of a job without a detector, which trains nothing."""
    chain = Chain.from_settings(with_preprocessor_loaded(settings))
    chain.refuse_untrained()
    return chain
