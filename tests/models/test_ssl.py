"""The self-supervised detector, on tiny random models saved as transformers saves real ones."""

import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from hypothesis import given
from torch.nn import functional as F
from transformers import (
    AutoConfig,
    AutoModel,
    Wav2Vec2FeatureExtractor,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
)

from cidet.errors import InputError
from cidet.models import build_detector
from cidet.models.parts.weight_files import no_larger_than
from cidet.models.ssl import NodeEncoder
from tests.models import checks

TINY = {
    "conv_dim": [8] * 7,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
    "mask_time_prob": 0.5,
    "mask_time_length": 2,
    "layerdrop": 0.5,
}
KINDS = {
    "base": ("wav2vec2", {}),
    "xls-r": (
        "wav2vec2",
        {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True},
    ),
    "hubert": ("hubert", {"feat_proj_layer_norm": False, "conv_pos_batch_norm": True}),
    "wavlm": ("wavlm", {"num_buckets": 8, "max_bucket_distance": 5}),
}
WHISPER = {
    **{"d_model": 16, "num_mel_bins": 20, "vocab_size": 50_000, "pad_token_id": 1},
    **{f"{end}coder_{key}": 2 for end in ("en", "de") for key in ("layers", "attention_heads")},
    **{"encoder_ffn_dim": 16, "decoder_ffn_dim": 8, "dropout": 0.5, "init_std": 0.3},
}
either_precision = pytest.mark.parametrize("bfloat16", [False, True], ids=["float32", "bfloat16"])


def save_model(folder, kind="base", **extractor):
    torch.manual_seed(0)
    if kind == "whisper":
        config, extractor = AutoConfig.for_model(kind, **WHISPER), WhisperFeatureExtractor(20)
    else:
        config = AutoConfig.for_model(KINDS[kind][0], **TINY, **KINDS[kind][1])
        extractor = Wav2Vec2FeatureExtractor(**extractor)
    model = AutoModel.from_config(config)
    saved = model
    if kind == "whisper":  # The published ones have a head, and so another prefix.
        saved = WhisperForConditionalGeneration(config)
        model = saved.model
    saved.save_pretrained(folder)
    extractor.save_pretrained(folder)
    return model.eval()


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_model(folder)
    return folder


def unfitted(folder, **settings):
    base = {"architecture": "ssl", "model_folder": str(folder), "crop_s": 0.125}
    return build_detector(base | settings)


def fitted(folder, **settings):
    torch.manual_seed(0)
    detector = unfitted(folder, **settings)
    detector.fit([])
    return detector


def tones_and_noise():
    """The tones' period is the front end's stride, so all their frames look alike.

    So small a random front end makes any other tone look much like noise.
    """
    is_bonafide = torch.arange(6) % 2 == 0
    tones = 0.14 * (0.5 + torch.rand(6, 1)) * torch.sin(torch.arange(6000) * 2 * torch.pi / 5)
    waveform = torch.where(is_bonafide[:, None], tones, 0.1 * torch.randn(6, 6000))
    return waveform, torch.randint(3000, 6000, (6,)), is_bonafide


def train(detector, steps, bfloat16=False):
    return checks.trained_on(tones_and_noise, detector, steps, 1e-3, bfloat16)


@pytest.fixture(scope="module")
def trained(folder):
    return train(fitted(folder, front_end_learning_rate=1e-2), 50)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("normalise", [False, True])
@torch.no_grad()
def test_features_are_those_of_transformers_own_pipeline(tmp_path, kind, normalise):
    model = save_model(tmp_path, kind, do_normalize=normalise)
    crops = 0.01 + 1e-3 * torch.randn(2, 4000)
    extractor = Wav2Vec2FeatureExtractor.from_pretrained(tmp_path)
    inputs = extractor(list(crops.numpy()), sampling_rate=16000, return_tensors="pt")
    features = fitted(tmp_path).train().front_end(crops)
    torch.testing.assert_close(features, model(**inputs).last_hidden_state, rtol=0, atol=1e-4)


@pytest.mark.parametrize("layers", [1, 2])
@torch.no_grad()
def test_whispers_features_are_those_of_transformers_with_fewer_positions(tmp_path, layers):
    encoder = save_model(tmp_path, "whisper").encoder
    encoder.layers = encoder.layers[:layers]
    encoder.config.max_source_positions = encoder.embed_positions.num_embeddings = 50
    crops = torch.tensor([[0.1], [1e-3]]) * torch.randn(2, 16000) * torch.logspace(-5, 0, 16000)
    extractor = WhisperFeatureExtractor(20, chunk_length=1)
    inputs = extractor(list(crops.numpy()), sampling_rate=16000, return_tensors="pt")
    features = fitted(tmp_path, layers=layers).train().front_end(crops)
    torch.testing.assert_close(features, encoder(**inputs).last_hidden_state, rtol=0, atol=1e-3)


@either_precision
@pytest.mark.parametrize("level", [0.0, 0.1])
def test_gradients_pass_through_whisper_and_its_decoder_is_dropped(tmp_path, level, bfloat16):
    save_model(tmp_path, "whisper")
    detector = fitted(tmp_path)
    checks.assert_tiny_clips_give_finite_gradients(detector, level, bfloat16)
    assert not [name for name in detector.state_dict() if "decoder" in name]


@torch.no_grad()
def test_layers_keeps_the_first_ones(tmp_path):
    model, crops = save_model(tmp_path, do_normalize=False), torch.randn(2, 4000)
    after_first = model(crops, output_hidden_states=True).hidden_states[1]
    torch.testing.assert_close(fitted(tmp_path, layers=1).front_end(crops), after_first)
    with pytest.raises(InputError, match=r"layers must be .* at most 2"):
        fitted(tmp_path, layers=3)


@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@torch.no_grad()
def test_nodes_match_plain_layers(training):
    torch.manual_seed(0)
    encoder = NodeEncoder(16).double().train(training)
    features = torch.randn(2, 14, 16, dtype=torch.float64)

    def norm(layer, maps):
        return torch.nn.BatchNorm2d.forward(layer, maps)

    x = encoder.projection(features)[:, :12].view(2, 4, 3, 42, 3).amax((2, 4)).mT[:, None]
    x = F.selu(norm(encoder.front_norm, x))
    for block in encoder.blocks:
        x = block.conv2(F.selu(norm(block.norm, block.conv1(x)))) + block.skip(x)
    x = F.selu(norm(encoder.norm, x))
    widen, _, attention_norm, narrow = encoder.attention
    relevance = narrow(norm(attention_norm, F.selu(widen(x))))
    temporal = torch.einsum("bcrt,bcrt->btc", x, relevance.softmax(2))
    spectral = torch.einsum("bcrt,bcrt->brc", x, relevance.softmax(3))
    torch.testing.assert_close(encoder(features), (temporal, spectral))


def test_learns_with_bona_fide_scoring_higher(trained):
    torch.manual_seed(1)
    waveform, lengths, is_bonafide = tones_and_noise()
    scores = trained(waveform, lengths)
    assert scores[is_bonafide].min() > scores[~is_bonafide].max() + 0.5


@given(lengths=checks.batch_lengths, padding=checks.paddings)
def test_score_ignores_padding_and_neighbours(trained, lengths, padding):
    checks.assert_scores_ignore_padding_and_neighbours(trained, lengths, padding)


@either_precision
@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
@pytest.mark.parametrize("level", [0.0, 0.1])
def test_tiny_and_silent_clips_give_finite_gradients(folder, level, training, bfloat16):
    checks.assert_tiny_clips_give_finite_gradients(fitted(folder).train(training), level, bfloat16)


def test_input_gradient_passes_through_a_frozen_front_end(folder):
    detector = train(fitted(folder, freeze_front_end=True), 2).double()
    waveform = (0.1 * torch.randn(2, 3000, dtype=torch.float64)).requires_grad_()
    (gradient,) = torch.autograd.grad(detector(waveform).sum(), waveform)
    step = 1e-8 * torch.randn_like(waveform)
    with torch.no_grad():
        change = detector(waveform + step) - detector(waveform - step)
    assert change.all()
    torch.testing.assert_close((gradient * step).sum(1), change / 2, rtol=1e-3, atol=0)


@either_precision
def test_torchs_seed_alone_decides_training(folder, bfloat16):
    # Each run finds NumPy's generator in another state if the one before drew from it.
    first, again = (list(train(fitted(folder), 2, bfloat16).parameters()) for _ in range(2))
    torch.testing.assert_close(first, again, rtol=0, atol=0)


@pytest.mark.parametrize(("freeze", "front_step"), [(False, 1e-4), (True, 0)])
def test_each_end_has_its_own_rate(folder, freeze, front_step):
    settings = {"freeze_front_end": freeze, "front_end_learning_rate": 1e-4}
    before, after = fitted(folder, **settings), train(fitted(folder, **settings), 1)
    for part in ("front_end", "encoder", "graph", "output"):
        pairs = zip(*(getattr(d, part).parameters() for d in (before, after)), strict=True)
        step = max((old - new).abs().max().item() for old, new in pairs)
        assert step == pytest.approx(front_step if part == "front_end" else 1e-3, rel=0.01)


def test_freezing_at_the_fine_tuning_rate_is_refused_unless_the_run_is_long(folder):
    detector = fitted(folder, freeze_front_end=True)
    with pytest.raises(InputError, match=r"1,700 steps.*trainer\.learning_rate"):
        detector.schedules(1e-6, 100, 17)
    (schedule,) = detector.schedules(1e-6, 100, 1813)  # all of ASVspoof 2019's training split
    assert schedule.get_last_lr() == [1e-6]


def test_loss_is_weighted_towards_bona_fide(trained):
    waveform, lengths, is_bonafide = tones_and_noise()
    with torch.no_grad():
        spoof, bonafide = trained.logits(waveform, lengths).double().numpy().T
        loss = trained.loss(waveform, lengths, ~is_bonafide).item()
    losses = np.logaddexp(spoof, bonafide) - np.where(is_bonafide, spoof, bonafide)
    assert loss == pytest.approx(np.average(losses, weights=np.where(is_bonafide, 1, 9)), rel=1e-5)


@pytest.mark.parametrize("kind", [*KINDS, "whisper"])
def test_a_checkpoint_needs_no_model_files(tmp_path, kind):
    source = tmp_path / "model"
    save_model(source, kind)
    detector = train(fitted(source, layers=1), 1)
    torch.save(detector.state_dict(), tmp_path / "state.pt")
    shutil.rmtree(source)
    restored = unfitted(source, layers=1).eval()
    state = torch.load(tmp_path / "state.pt", weights_only=True)
    with no_larger_than(state):  # as a checkpoint is loaded
        restored.load_state_dict(state)
    waveform, lengths, _ = tones_and_noise()
    assert torch.equal(restored(waveform, lengths), detector(waveform, lengths))


def test_loading_again_keeps_the_parameters_that_an_optimiser_holds(folder, trained):
    detector = fitted(folder)
    held = list(detector.parameters())
    detector.load_state_dict(trained.state_dict())
    torch.testing.assert_close(held, list(trained.parameters()), rtol=0, atol=0)


def test_a_config_cannot_name_code(tmp_path):
    save_model(tmp_path)
    marker = tmp_path / "ran"
    (tmp_path / "custom.py").write_text(f"open({str(marker)!r}, 'w').close()")
    extras = {
        "auto_map": {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"},
        "attn_implementation": "flash_attention_2",
    }
    edit_config(tmp_path, **extras)
    detector = fitted(tmp_path)
    state = detector.state_dict()
    assert not extras.keys() & state["_extra_state"]["config"].keys()
    state["_extra_state"]["config"] |= extras | {"name_or_path": str(tmp_path)}
    restored = unfitted(tmp_path)
    restored.load_state_dict(state)
    assert restored.get_extra_state() == detector.get_extra_state()
    assert not marker.exists()


@pytest.mark.parametrize(
    "changes",
    [{"model_type": "bert"}, {"num_hidden_layers": 10**9}, {"hidden_size": "wide"}],
    ids=str,
)
def test_a_bad_description_in_a_checkpoint_is_refused(folder, trained, changes):
    state = trained.state_dict()
    state["_extra_state"]["config"] |= changes
    with pytest.raises(InputError, match="usable front end"):
        unfitted(folder).load_state_dict(state)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "holds no config.json"),
        (lambda f: (f / "model.safetensors").unlink(), "Cannot load the front end"),
        (lambda f: (f / "model.safetensors").write_text("junk"), "Cannot load the front end"),
        (lambda f: (f / "preprocessor_config.json").unlink(), "Cannot load the front end"),
        (lambda f: edit_config(f, num_hidden_layers=3), "weights lack encoder.layers.2"),
        (lambda f: edit_config(f, intermediate_size=32), "Cannot load the front end"),
        (lambda f: edit_config(f, model_type="bert"), "one of wav2vec2, hubert, wavlm"),
        (lambda f: save_model(f, sampling_rate=8000), "takes 8000 Hz"),
    ],
)
def test_an_unusable_model_is_named(folder, tmp_path, damage, message):
    copy = shutil.copytree(folder, tmp_path / "copy")
    damage(copy)
    with pytest.raises(InputError, match=message) as error:
        fitted(copy)
    assert str(copy) in str(error.value) and "\n" not in str(error.value)


def test_a_model_that_cannot_be_fetched_says_what_to_set():
    detector = build_detector({"architecture": "ssl", "model_name": "not/a/valid name"})
    with pytest.raises(InputError, match=r"not/a/valid name.*detector\.model_folder"):
        detector.fit([])


def test_the_yaml_file_gives_the_defaults_and_needs_no_model():
    recipe = yaml.safe_load((Path(__file__).parents[2] / "conf/detector/ssl.yaml").read_text())
    detector = build_detector(recipe["detector"])
    assert detector.window_samples == 64600
    assert (
        inspect.unwrap(type(detector).__init__).__kwdefaults__.items() <= recipe["detector"].items()
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("model_name", None),
        ("model_folder", 3),
        ("layers", 0),
        ("freeze_front_end", "yes"),
        ("front_end_learning_rate", 0),
        ("crop_s", 0.1),
        ("bonafide_weight", 1),
    ],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(InputError, match=name):
        build_detector({"architecture": "ssl", name: value})
