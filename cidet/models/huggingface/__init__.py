"""Any audio classifier that transformers knows, with its own preprocessing."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import torch
from annotated_types import Interval, Len
from torch import Tensor, nn

from cidet.errors import InputError, first_few
from cidet.models.detector import Clips, GradientDetector
from cidet.models.huggingface.frozen_encoder import remembering
from cidet.models.huggingface.preprocessing import Preprocessing
from cidet.models.parts.crops import LONGEST_CROP_S, unpadded
from cidet.models.parts.hub import hub_options, loading, pretrained, transformers
from cidet.models.parts.weight_files import WeightsFile, no_larger_than
from cidet.settings import NonNegative, check_choice, checked_under
from cidet.transforms.precision import at_least_float32, full_precision

log = logging.getLogger(__name__)


SHORTEST_S = 0.1  # every model needs a few frames

_CLASSIFIERS = transformers.models.auto.modeling_auto.MODEL_FOR_AUDIO_CLASSIFICATION_MAPPING_NAMES
_HEAD = ("classifier.", "projector.", "layer_weights")
_FIXED = "encoder.embed_positions."  # Whisper's, which are constants
_NEW_LABELS = {0: "spoof", 1: "bonafide"}


_BONAFIDE = re.compile(r"(real|bonafide|genuine|human|authentic)(voice|speech|audio)?")
_SPOOF = re.compile(r"((deep)?fake|spoof(ed)?|synthetic|ai|(ai)?generated)(voice|speech|audio)?")


@checked_under("detector")
class HuggingFaceClassifier(GradientDetector):
    """The score is the log-odds of the bona fide label.

    `load_pretrained`, `fit` or `load_state_dict` must come first, and adds `network`.
    """

    is_pretrained = True
    wants_host_lengths = True
    training_crop = "random"

    network: Any

    def __init__(
        self,
        *,
        model: Annotated[str, Len(1)] | None = None,
        revision: str | None = None,
        bonafide_label: int | str | None = None,
        new_head: bool = False,
        freeze_encoder: bool = False,
        crop_s: Annotated[float, Interval(ge=SHORTEST_S, le=LONGEST_CROP_S)] | None = None,
        weight_decay: NonNegative = 0.0,
    ) -> None:
        super().__init__()
        if model is None:
            raise InputError("Set detector.model to a name on the Hugging Face hub, or a folder.")
        if new_head and bonafide_label is not None:
            raise InputError("A new head has its own labels. Leave out detector.bonafide_label.")
        self.source, self.revision, self.bonafide_label = model, revision, bonafide_label
        self.new_head, self.is_pretrained = new_head, not new_head
        self.freeze_encoder, self.crop_s, self.weight_decay = freeze_encoder, crop_s, weight_decay
        self._description: dict[str, Any] = {}

    def load_pretrained(self) -> None:
        if self.new_head:
            raise InputError("With detector.new_head, the model must be trained before it scores.")
        self._fetch()

    def fit(self, train: Iterable[Clips]) -> None:
        if not self._description:
            self._fetch()

    def load_published(self, path: str | Path) -> None:
        """Either this detector's state dict, or other weights for the network of `model`."""
        file = WeightsFile(path)
        if file.extra_state is None:
            self._fetch(needs_head=False)
            self.network.load_state_dict(file.matched_to(self.network.state_dict()))
        else:
            with no_larger_than(file.state):
                self.set_extra_state(file.extra_state)
            self.load_state_dict(file.matched_to(self.state_dict()))

    def forward(self, waveform: Tensor, lengths: Tensor | None = None) -> Tensor:
        if not self._description:
            raise InputError("The model is not loaded yet. Call load_pretrained() first.")
        clips = unpadded(waveform, lengths)
        with full_precision(waveform.device):
            inputs = [self._preprocessing(self._crop(clip)) for clip in clips]
        # Padding would reach the score of most models, so only inputs of one shape share a pass.
        alike = defaultdict(list)
        for row, each in enumerate(inputs):
            alike[tuple(value.shape for value in each.values())].append(row)
        logits: dict[int, Tensor] = {}
        for rows in alike.values():
            joined = {name: torch.cat([inputs[n][name] for n in rows]) for name in inputs[rows[0]]}
            are_random = [
                self.training and len(clips[n]) > (self.window_samples or 0) for n in rows
            ]
            # Always as in evaluation: no dropout or LayerDrop, nor SpecAugment, which uses NumPy.
            with remembering(next(self.network.eval().children()), are_random):
                logits |= dict(zip(rows, self.network(**joined).logits, strict=True))
        return self._log_odds(at_least_float32(torch.stack([logits[n] for n in sorted(logits)])))

    def get_extra_state(self) -> dict[str, Any]:
        return self._description

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """PyTorch calls this before it loads the weights of any part."""
        # A network that already fits is kept, because an optimiser may hold its parameters.
        if state == self._description:
            return
        with loading("The checkpoint does not describe a usable model."), torch.random.fork_rng([]):
            network = transformers.AutoModelForAudioClassification.from_config(
                _config(state["config"]), trust_remote_code=False, dtype=torch.float32
            )
            output, labels = state["bonafide_output"], _labels(network.config)
            if self.bonafide_label is not None:
                output = bonafide_output(labels, {}, self.bonafide_label)
            check_choice("Its bona fide output", output, [None, *range(len(labels))])
            self._attach(network, state["preprocessing"], output)

    def _crop(self, clip: Tensor) -> Tensor:
        assert self.window_samples is not None
        if self.training or self.crop_s is not None:
            spare = max(len(clip) - self.window_samples, 0)
            start = int(torch.randint(spare + 1, ())) if self.training else 0
            clip = clip[start : start + self.window_samples]
        shortest = round(SHORTEST_S * self.sample_rate)
        return clip if len(clip) >= shortest else clip.tile(shortest // len(clip) + 1)[:shortest]

    def _log_odds(self, logits: Tensor) -> Tensor:
        if (own := self._description["bonafide_output"]) is None:
            return -logits[:, 0]
        kind = self.network.config.problem_type
        if logits.shape[1] == 1 or kind in ("multi_label_classification", "regression"):
            return logits[:, own]  # These outputs do not compete.
        return logits[:, own] - torch.cat([logits[:, :own], logits[:, own + 1 :]], 1).logsumexp(1)

    def _fetch(self, needs_head: bool = True) -> None:
        folder = Path(self.source).expanduser()
        is_folder = folder.exists() or self.source.startswith(("/", ".", "~"))
        if is_folder and not (folder / "config.json").is_file():
            raise InputError(f"detector.model, {folder}, is not a folder with a config.json.")
        source = str(folder) if is_folder else self.source
        advice = "detector.model must name an audio classifier on the hub, or a downloaded copy."
        with loading(f"Cannot load the model {source}.", advice):
            options = hub_options(source) | {"revision": self.revision or "main"}
            stored = transformers.AutoConfig.from_pretrained(source, **options).to_dict()
            if self.new_head:
                stored |= {"id2label": _NEW_LABELS, "label2id": None, "problem_type": None}
            elif "AutoModelForAudioClassification" in stored.get("auto_map", {}):
                raise InputError("It needs code of its own, which cidet never runs.")
            config = _config(stored)
            extractor = transformers.AutoFeatureExtractor.from_pretrained(source, **options)
            kind = transformers.AutoModelForAudioClassification
            options["ignore_mismatched_sizes"] = True
            network, outcome = pretrained(kind, source, config, **options)
            _check_complete(outcome, needs_head and not self.new_head)
            labels = _labels(config)
            output = bonafide_output(labels, stored.get("label2id") or {}, self.bonafide_label)
            if self.new_head:  # An old one of the same size would have been kept.
                for layer in network.classifier.modules():
                    if isinstance(layer, nn.Linear):
                        layer.reset_parameters()
            self._attach(network, extractor.to_dict(), output)
        meaning = f"not {labels[0]}" if output is None else labels[output]
        log.info("Bona fide is the label '%s' of %s", meaning, source)

    def _attach(self, network: Any, preprocessing: Mapping[str, Any], output: int | None) -> None:
        self._preprocessing = Preprocessing(preprocessing, self.sample_rate)
        for name, parameter in network.named_parameters():
            is_frozen = self.freeze_encoder and not name.startswith(_HEAD)
            parameter.requires_grad_(not (is_frozen or name.startswith(_FIXED)))
        self.network = network
        self.is_differentiable = self._preprocessing.is_differentiable
        limits_s = self.crop_s, self._preprocessing.longest_s, LONGEST_CROP_S
        self.window_samples = round(min(filter(None, limits_s)) * self.sample_rate)
        self._description = {
            "config": _architecture(network.config.to_dict()),
            "preprocessing": self._preprocessing.settings,
            "bonafide_output": output,
        }


def _architecture(config: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of its own model type. Others can name code, or kernels to download and run."""
    check_choice("Its model_type", config.get("model_type"), list(_CLASSIFIERS))
    own = transformers.AutoConfig.for_model(config["model_type"]).to_dict().keys()
    keys = own - transformers.PreTrainedConfig().to_dict().keys()
    keys |= {"model_type", "id2label", "problem_type"}
    return {key: config[key] for key in sorted(keys) if key in config}


def _config(stored: Mapping[str, Any]) -> Any:
    settings = _architecture(stored)
    # With no masking there is no mask embedding, which some published weights lack.
    unmasked = {key: 0.0 for key in ("mask_time_prob", "mask_feature_prob") if key in settings}
    return transformers.AutoConfig.for_model(**settings | unmasked)


def _labels(config: Any) -> list[str]:
    return [str(config.id2label[n]) for n in range(config.num_labels)]


def _check_complete(outcome: Mapping[str, Any], needs_head: bool) -> None:
    """transformers fills whatever is missing at random, and drops what it has no place for."""
    lacking = sorted({*outcome["missing_keys"], *(each[0] for each in outcome["mismatched_keys"])})
    if of_body := [name for name in lacking if not name.startswith(_HEAD)]:
        raise InputError(f"Its weights lack, or have another size for, {first_few(of_body, 3)}.")
    if needs_head and lacking:
        raise InputError(
            f"Its weights hold no classification head that fits ({first_few(lacking, 3)}), so its "
            "scores would be random. To give it one, use cidet train with detector.new_head=true."
        )
    unused = [name for name in outcome["unexpected_keys"] if "masked_spec_embed" not in name]
    if needs_head and unused:
        raise InputError(
            f"transformers has no place for its weights {first_few(sorted(unused), 3)}, so the "
            "scores would not be those of its authors."
        )


def bonafide_output(
    labels: Sequence[str], label2id: Mapping[str, int | str], chosen: int | str | None
) -> int | None:
    """Its index, or None if the model's only output stands for spoof."""
    listed = first_few([f"{n}: {label}" for n, label in enumerate(labels)], 10)
    words = [re.sub(r"[\W_]", "", label.lower()) for label in labels]
    if chosen is not None:
        named = [n for n, label in enumerate(labels) if label == str(chosen)]
        found = named or [n for n in range(len(labels)) if str(n) == str(chosen)]
        if len(found) != 1:
            raise InputError(
                f"detector.bonafide_label must name one of its labels ({listed}); not {chosen!r}."
            )
        if _SPOOF.fullmatch(words[found[0]]):
            log.warning("The label %s is taken to mean bona fide, as asked.", labels[found[0]])
        return found[0]
    others = [n for n, word in enumerate(words) if not _SPOOF.fullmatch(word)]
    if any(str(label2id.get(label, n)) != str(n) for n, label in enumerate(labels)):
        doubt = "Its config's id2label and label2id disagree"
    elif len(others) == 1 and _BONAFIDE.fullmatch(words[others[0]]):
        return others[0]
    elif len(labels) == 1 and not others:
        return None
    else:
        doubt = "Its labels do not say which one is bona fide"
    raise InputError(
        f"{doubt} ({listed}). Look at the model's card, and set detector.bonafide_label to that "
        "label's name or number."
    )


DETECTOR = HuggingFaceClassifier
