"""Others' audio classifiers, as tiny random models saved the way transformers saves real ones."""

import functools
import json
import shutil

import pytest
import torch
import transformers
from hypothesis import given, settings
from safetensors.torch import load_file, save_file
from scipy.special import logit
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModel, AutoModelForAudioClassification

from cidet.errors import InputError
from cidet.models import build_detector
from cidet.models.huggingface import bonafide_output, preprocessing
from cidet.models.parts.weight_files import load_plain, no_larger_than
from tests.models import checks
from tests.models.test_ssl import TINY, edit_config

WAVE = TINY | {"classifier_proj_size": 8, "initializer_range": 0.3}
LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
LAYERS |= {"num_hidden_layers": 1, "initializer_range": 0.3}
WHISPER = {"d_model": 16, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 16}
WHISPER |= {"max_source_positions": 50, "num_mel_bins": 20, "init_std": 0.3}
FRAMES = {"max_length": 48, "num_mel_bins": 32}
RAW = "Wav2Vec2FeatureExtractor"
KINDS = {
    "wav2vec2": (WAVE, RAW, {}),
    "hubert": (WAVE, RAW, {"do_normalize": False, "sampling_rate": 24000}),
    "wavlm": (WAVE | {"use_weighted_layer_sum": True}, RAW, {"return_attention_mask": True}),
    "wav2vec2-conformer": (WAVE | {"position_embeddings_type": "rotary"}, RAW, {}),
    "whisper": (WHISPER, "WhisperFeatureExtractor", {"chunk_length": 1, "feature_size": 20}),
    "audio-spectrogram-transformer": (LAYERS | FRAMES, "ASTFeatureExtractor", FRAMES),
    "wav2vec2-bert": (LAYERS, "SeamlessM4TFeatureExtractor", {}),
}
pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")


def save_classifier(folder, kind="wav2vec2", labels=("fake", "real"), auto=None, **changes):
    torch.manual_seed(0)
    options, extractor, its_options = KINDS[kind]
    config = AutoConfig.for_model(kind, id2label=dict(enumerate(labels)), **options | changes)
    (auto or AutoModelForAudioClassification).from_config(config).save_pretrained(folder)
    getattr(transformers, extractor)(**its_options).save_pretrained(folder)
    return folder


def unloaded(folder, **changes):
    return build_detector({"architecture": "huggingface", "model": str(folder)} | changes)


def loaded(folder, **changes):
    detector = unloaded(folder, **changes)
    detector.load_pretrained()
    return detector.eval()


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return functools.cache(lambda kind: save_classifier(tmp_path_factory.mktemp("model"), kind))


@pytest.fixture(scope="module", params=KINDS)
def folder(request, folder_of):
    return folder_of(request.param)


@pytest.fixture(scope="module")
def detector(folder):
    return loaded(folder)


def batch():
    """One clip is longer than the spectrogram models take, and one begins in digital silence."""
    noise = torch.randn(20000, generator=torch.Generator().manual_seed(0))
    tone = 0.2 * torch.sin(0.3 * torch.arange(5000)) + 0.01 * noise[:5000]
    clips = [0.1 * noise, tone, 0.02 * noise[5000:10000] * (torch.arange(5000) > 900), tone[:1700]]
    return clips, pad_sequence(clips, batch_first=True), torch.tensor([*map(len, clips)])


def pipeline_log_odds(folder, label, clips, **options):
    classify = transformers.pipeline("audio-classification", str(folder), device="cpu")
    answers = (classify({"raw": c.numpy(), "sampling_rate": 16000}, **options) for c in clips)
    return [logit(each["score"]) for answer in answers for each in answer if each["label"] == label]


@torch.no_grad()
def test_scores_are_those_of_transformers_own_pipeline(folder, detector):
    clips, waveform, lengths = batch()
    scores = detector(waveform, lengths)
    assert scores.tolist() == pytest.approx(pipeline_log_odds(folder, "real", clips), abs=1e-4)
    assert scores.std() > 1e-2


@pytest.mark.parametrize(
    ("labels", "changes", "label", "sign"),
    [
        (["Bona-fide", "spoof"], {}, "Bona-fide", 1),
        (["AI", "human", "deepfake"], {}, "human", 1),
        (["fake", "real"], {"problem_type": "multi_label_classification"}, "real", 1),
        (["fake"], {}, "fake", -1),
    ],
)
@torch.no_grad()
def test_each_kind_of_head_gives_the_log_odds_of_bona_fide(tmp_path, labels, changes, label, sign):
    clips, waveform, lengths = batch()
    save_classifier(tmp_path, labels=labels, **changes)
    squash = "sigmoid" if changes or len(labels) == 1 else "softmax"
    expected = pipeline_log_odds(tmp_path, label, clips, function_to_apply=squash)
    assert (sign * loaded(tmp_path)(waveform, lengths)).tolist() == pytest.approx(
        expected, abs=1e-4
    )


@settings(max_examples=4)
@given(lengths=checks.batch_lengths, padding=checks.paddings)
def test_score_ignores_padding_and_neighbours(detector, lengths, padding):
    checks.assert_scores_ignore_padding_and_neighbours(detector, lengths, padding)


@pytest.mark.parametrize("kind", ["wav2vec2", "hubert", "whisper", "audio-spectrogram-transformer"])
def test_gradients_reach_the_waveform(folder_of, kind):
    detector = loaded(folder_of(kind))
    assert detector.is_differentiable
    torch.manual_seed(0)
    for level in (0.0, 0.1):
        checks.assert_tiny_clips_give_finite_gradients(detector, level, False, of_weights=False)
    checks.assert_input_gradient_matches_finite_differences(detector)


@torch.no_grad()
def test_a_twin_that_disagrees_gives_way_to_the_models_own_extractor(folder_of, monkeypatch):
    folder, (_, waveform, lengths) = folder_of("whisper"), batch()
    expected, twin = loaded(folder)(waveform, lengths), preprocessing._padded_whisper_mels
    monkeypatch.setitem(preprocessing._TWINS, "WhisperFeatureExtractor", lambda *a: twin(*a) + 0.01)
    detector = loaded(folder)
    assert (
        not detector.is_differentiable and not loaded(folder_of("wav2vec2-bert")).is_differentiable
    )
    torch.testing.assert_close(detector(waveform, lengths), expected, rtol=0, atol=1e-4)


def test_fine_tunes_and_then_needs_no_model_files(folder, tmp_path):
    source = shutil.copytree(folder, tmp_path / "model")
    detector, (_, waveform, lengths) = loaded(source), batch()
    data = waveform[1:], lengths[1:], torch.tensor([True, False, True])
    before = detector.loss(*data)
    assert checks.trained_on(lambda: data, detector, 3, 3e-4, False).loss(*data) < before

    torch.save(detector.state_dict(), tmp_path / "state.pt")
    shutil.rmtree(source)
    state, restored = load_plain(tmp_path / "state.pt"), unloaded(source).eval()
    assert str(tmp_path) not in json.dumps(state["_extra_state"])
    with no_larger_than(state):
        restored.load_state_dict(state)
    assert torch.equal(restored(waveform, lengths), detector(waveform, lengths))
    assert restored.get_extra_state() == detector.get_extra_state()
    assert restored.window_samples == detector.window_samples


def test_a_frozen_encoder_leaves_only_the_head_to_train(folder_of):
    detector = loaded(folder_of("wavlm"), freeze_encoder=True)
    trained = {name.split(".")[1] for name, p in detector.named_parameters() if p.requires_grad}
    assert trained == {"layer_weights", "projector", "classifier"}


@torch.no_grad()
def test_a_crop_is_the_start_in_evaluation_and_anywhere_in_training(folder_of):
    detector, clip = loaded(folder_of("wav2vec2"), crop_s=0.25), batch()[0][0][None]
    assert detector(clip) == loaded(folder_of("wav2vec2"))(clip[:, :4000])
    torch.manual_seed(0)
    assert len(detector.train()(clip.expand(3, -1)).unique()) == 3


@torch.no_grad()
def test_other_weights_load_into_the_named_model(folder_of, tmp_path):
    source, (_, waveform, lengths) = loaded(folder_of("wav2vec2")), batch()
    source.network.classifier.bias[1] += 1
    old_names = {
        name.replace("parametrizations.weight.original0", "weight_g"): value
        for name, value in source.network.state_dict().items()
    }
    for content in ({"model": old_names}, source.state_dict()):
        torch.save(content, tmp_path / "a.pt")
        detector = unloaded(folder_of("wav2vec2")).eval()
        detector.load_published(tmp_path / "a.pt")
        assert torch.equal(detector(waveform, lengths), source(waveform, lengths))
    swapped = unloaded("gone", bonafide_label="fake").eval()
    swapped.load_published(tmp_path / "a.pt")
    assert torch.equal(swapped(waveform, lengths), -source(waveform, lengths))


def test_a_model_without_a_head_is_refused_but_can_be_given_one(tmp_path):
    save_classifier(tmp_path, auto=AutoModel)
    with pytest.raises(InputError, match=r"no classification head.*detector\.new_head=true"):
        loaded(tmp_path)
    with pytest.raises(InputError, match="must be trained"):
        loaded(tmp_path, new_head=True)
    detector = unloaded(tmp_path, new_head=True)
    detector.fit([])
    name = "encoder.layers.1.attention.q_proj.weight"
    stored = load_file(tmp_path / "model.safetensors")[name]
    assert torch.equal(detector.network.wav2vec2.get_parameter(name), stored)
    assert not detector.is_pretrained and detector(*batch()[1:]).isfinite().all()


@pytest.mark.parametrize("labels", [["real", "fake"], ["cat", "dog", "cow"]])
def test_a_new_head_replaces_an_old_one(tmp_path, labels):
    old = load_file(save_classifier(tmp_path, labels=labels) / "model.safetensors")
    detector = unloaded(tmp_path, new_head=True)
    detector.fit([])
    new = detector.network.classifier.weight
    assert len(new) == 2 and not torch.equal(new, old["classifier.weight"])


@pytest.mark.parametrize(
    ("labels", "label2id", "chosen", "expected"),
    [
        (["REAL", "FAKE"], {"REAL": "0", "FAKE": "1"}, None, 0),
        (["AIVoice", "HumanVoice"], {}, None, 1),
        (["LABEL_0", "LABEL_1"], {}, 1, 1),
        (["LABEL_0", "LABEL_1"], {}, "LABEL_0", 0),
        (["1", "0"], {}, 0, 1),
        (["real", "fake"], {}, "fake", 1),
        (["LABEL_0", "LABEL_1"], {}, None, "do not say.*0: LABEL_0.*bonafide_label"),
        (["not real", "fake"], {}, None, "do not say"),
        (["Human voice", "Dog"], {}, None, "do not say"),
        (["real", "human", "fake"], {}, None, "do not say"),
        (["fake", "spoof"], {}, None, "do not say"),
        (["real", "fake"], {"real": 1, "fake": 0}, None, "disagree"),
        (["real", "fake"], {}, 2, "must name one of its labels"),
    ],
)
def test_the_bona_fide_label_is_read_or_asked_for(labels, label2id, chosen, expected):
    if isinstance(expected, int):
        assert bonafide_output(labels, label2id, chosen) == expected
    else:
        with pytest.raises(InputError, match=expected):
            bonafide_output(labels, label2id, chosen)


def add_weight(folder):
    file = folder / "model.safetensors"
    save_file(load_file(file) | {"pooling.weight": torch.ones(1)}, folder / "new")
    (folder / "new").replace(file)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "not a folder with a config.json"),
        (lambda f: (f / "model.safetensors").write_text("junk"), "Cannot load the model"),
        (lambda f: (f / "preprocessor_config.json").unlink(), "Cannot load the model"),
        (lambda f: edit_config(f, num_hidden_layers=3), "weights lack.*layers.2"),
        (lambda f: edit_config(f, intermediate_size=32), "another size"),
        (lambda f: edit_config(f, model_type="bert"), "model_type must be one of"),
        (lambda f: edit_config(f, id2label={0: "a", 1: "b"}), "detector.bonafide_label"),
        (lambda f: edit_config(f, label2id={"real": 0, "fake": 1}), "disagree"),
        (lambda f: edit_config(f, auto_map={"AutoModelForAudioClassification": "a.B"}), "its own"),
        (add_weight, "no place for its weights pooling.weight"),
    ],
)
def test_an_unusable_model_is_named(folder_of, tmp_path, damage, message):
    damage(copy := shutil.copytree(folder_of("wav2vec2"), tmp_path / "copy"))
    with pytest.raises(InputError, match=message) as error:
        loaded(copy)
    assert str(copy) in str(error.value) and "\n" not in str(error.value)


def test_a_checkpoint_cannot_name_code(folder_of):
    source = loaded(folder_of("wav2vec2"))
    state, restored = json.loads(json.dumps(source.get_extra_state())), unloaded("gone")
    state["config"] |= {"attn_implementation": "a/kernel", "auto_map": {"AutoConfig": "a.B"}}
    restored.set_extra_state(state)
    assert restored.get_extra_state() == source.get_extra_state()
    state["preprocessing"]["feature_extractor_type"] = "pipeline"
    with pytest.raises(InputError, match="usable model"):
        restored.set_extra_state(state)
