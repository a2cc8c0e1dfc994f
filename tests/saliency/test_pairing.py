"""Views that are set side by side rest on the same clips, each explained by one method."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

from cidet.errors import InputError
from cidet.report.saliency import check_rows, notes_of
from cidet.saliency import Method, Probe, explain, explain_alike
from cidet.saliency.checks import overlap_with
from cidet.saliency.explanation import occlusion
from cidet.saliency.figures import Figures
from cidet.saliency.probe import band_centres_hz
from cidet.saliency.regions import segment
from cidet.saliency.summary import Summary, view_metrics
from cidet.saliency.views import ClipMaps, View
from cidet.transforms import Simulator
from tests.saliency.support import BandLevels, rows_between
from tests.signals import babble

VIEWS = ("original", "heard", "through")
AUTO = Method(top_share=0.03, max_steps=16)


def probe_of(kind):
    """All hear 312 to 624 Hz. Half of the stepped one's change passes no gradient."""
    detector = BandLevels({(312, 624): 1}, step_db=0.5 if kind == "stepped" else None)
    detector.is_differentiable = kind != "opaque"
    return Probe(detector, babble(8000), "bonafide")


class ThroughNumpy(Simulator):
    def __init__(self, detaches):
        super().__init__()
        self.detaches = detaches

    def simulate(self, waveform, lengths, seeds):
        return torch.from_numpy(0.5 * (waveform.detach() if self.detaches else waveform).numpy())


def test_auto_keeps_gradients_where_all_pass():
    found = explain_alike([(probe_of("smooth"), AUTO)] * 2)
    assert [(each.method, each.status) for each in found] == [("gradients", "passed")] * 2


@pytest.mark.parametrize(
    "kinds", [("smooth", "stepped"), ("stepped", "smooth"), ("smooth", "opaque")]
)
def test_if_one_view_needs_occlusion_all_get_it(kinds):
    found = explain_alike([(probe_of(kind), AUTO) for kind in kinds])
    for kind, each in zip(kinds, found, strict=True):
        assert (each.method, each.status) == ("occlusion", "passed")
        assert each.mask[rows_between(150, 800)].sum() > 0.9 * each.mask.sum()
        expected = pytest.approx(0.5, abs=0.1) if kind == "stepped" else None
        assert each.rejected_error == expected


@pytest.mark.parametrize("detaches", [False, True])
def test_a_simulator_without_gradients_is_explained_by_occlusion(detaches):
    probe = Probe(BandLevels({(312, 624): 1}), babble(1600), "bonafide", ThroughNumpy(detaches))
    explained = explain(probe)
    assert (explained.method, explained.status) == ("occlusion", "passed")
    with pytest.raises(InputError, match="Use method=occlusion"):
        explain(probe, Method("gradients"))


def test_occlusion_equals_scoring_every_segment_in_turn():
    probe = Probe(BandLevels({(312, 624): 1}), babble(1600), "bonafide")
    segments = segment(probe.plane.mel_db)
    masks = segments.toarray().T.reshape(-1, *probe.plane.mel_db.shape) > 0
    found = occlusion(probe, segments)
    drops = found.score - probe.scores_without(masks)
    spread = sum(mask * drop / max(mask.sum(), 1) for mask, drop in zip(masks, drops, strict=True))
    np.testing.assert_allclose(found.cells, spread / masks.sum(0), atol=1e-6)
    assert found.steps == len(np.unique(masks, axis=0)) < len(masks)


@pytest.mark.parametrize("name", ["gradients", "occlusion"])
def test_shuffled_weights_are_explained_by_the_map_s_own_method(name):
    """The detector stays the same here, so only another method could change its mask."""
    probe = Probe(BandLevels({(312, 624): 1}, step_db=0.5), babble(1600), "bonafide")
    explained = explain(probe, Method(name, max_steps=16))
    assert overlap_with(probe.detector, probe, explained, Method())[0] == 1


def clip_of(number, outcomes):
    """Its masks and drops give its number away. The implant silences its last frame."""
    maps = ClipMaps({"attack": "A", "label": "spoof", "family": "tts", "target": "spoof"})
    for view, (status, method) in zip(VIEWS, outcomes, strict=True):
        drops = {"salient": [number] * 5, "random": [0] * 5}
        maps.views[view] = {"status": status, "method": method, "deletion": drops}
        maps.views[view]["completeness_error"] = 0 if method == "gradients" else None
        sounding = np.tile([True, view != "heard"], (128, 1))
        maps.arrays[f"{view}_sounding"] = sounding
        maps.arrays[f"{view}_mask"] = sounding & (np.arange(128) == 20 * number)[:, None]
    maps.arrays["fate"] = maps.arrays["original_mask"].astype(np.uint8)
    return maps


GRADIENTS, OCCLUSION = ("passed", "gradients"), ("passed", "occlusion")
FAILURES = [("incomplete", "gradients"), ("no effect", "occlusion")]
PAIRED = [[GRADIENTS] * 3, [OCCLUSION] * 3]
ANY = st.lists(st.sampled_from([GRADIENTS, OCCLUSION, *FAILURES]), min_size=3, max_size=3)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(first=st.sampled_from(PAIRED), others=st.lists(st.sampled_from(PAIRED) | ANY, max_size=5))
def test_every_mean_and_table_rests_on_the_clips_that_pass_alike_in_all_views(first, others):
    outcomes = [first, *others]
    kept = [number for number, each in enumerate(outcomes) if each in PAIRED]
    counts = [len(kept), outcomes.count(PAIRED[1])]
    summary = Summary(map(clip_of, range(6), outcomes), band_centres_hz(16000))
    tables = summary.tables()
    for view in (*VIEWS, "still_counts"):
        mean = summary.means["A", view]
        assert np.flatnonzero(mean.values[:, 0]).tolist() == [20 * number for number in kept]
        assert mean.clip_counts.tolist() == [len(kept)] * 2
    for name in ("bands", "deletion", "implant"):
        assert (tables[name][["n_clips", "n_occlusion"]] == counts).all(axis=None)
    np.testing.assert_allclose(tables["deletion"]["salient_drop"], np.mean(kept))
    views = {name: view_metrics(View(name, name, None, None, AUTO), tables) for name in VIEWS}
    assert all([view["n_averaged"], view["n_occlusion"]] == counts for view in views.values())
    shown = {row[1].main for row in check_rows({"views": views})}
    assert shown == {f"{len(kept)} of {len(outcomes)}"}


def test_every_panel_names_its_clips_and_methods():
    outcomes = [*PAIRED, PAIRED[1], [GRADIENTS, FAILURES[0], GRADIENTS]]
    summary = Summary(map(clip_of, range(4), outcomes), band_centres_hz(16000))
    figures = Figures(summary, summary.tables(), dict(zip(VIEWS, VIEWS, strict=True)), 0.3)
    drawn = [each for plot in [*figures.overviews(), figures.of_group("A")] for each in plot.panels]
    assert len(drawn) == 13
    for panel in drawn:
        panel.draw(axes := Figure().add_subplot())
        assert axes.texts[-1].get_text() == "3 of 4 clips: 1 by gradients, 2 by occlusion"


@pytest.mark.parametrize(
    ("views", "is_paired"),
    [
        ([("gradients", 0), ("gradients", 0)], True),
        ([("gradients", 1)], True),
        ([("gradients", 1), ("gradients", 1)], False),  # equal counts may be other clips
        ([("gradients", 0), ("occlusion", 0)], False),
    ],
)
def test_format_1_metrics_count_as_paired_only_where_they_prove_it(views, is_paired):
    stored = [{"method": method, "n_incomplete": n, "n_no_effect": 0} for method, n in views]
    notes = notes_of({"views": dict(zip(VIEWS, stored, strict=False)), "notes": []})
    assert [note.partition(":")[0] for note in notes] == ["Unpaired"] * (not is_paired)
