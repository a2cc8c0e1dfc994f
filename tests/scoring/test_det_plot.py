import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread
from scipy.stats import norm

from cidet.scoring.det_plot import DetAxes, det_figure, save_det_plot


def test_gaussian_scores_give_a_straight_line(table_of):
    quantiles = norm.ppf(np.linspace(0.001, 0.999, 999))
    line = det_figure(table_of(quantiles + 2, A1=quantiles), "").axes[0].lines[0]
    x, y = line.get_data()
    middle = (np.abs(x) < 2) & (np.abs(y) < 2)
    np.testing.assert_allclose((x + y)[middle], -2, atol=0.03)
    assert line.get_label() == "All spoofs: EER 15.82%"


@pytest.mark.parametrize(
    ("spoof", "eer"), [([0, 1], "EER 0.00%"), ([3, 4], "EER 100.00%"), ([2, 2], "tie-aware EER 50")]
)
def test_extreme_results_stay_inside_the_frame(table_of, spoof, eer):
    table = table_of([2, 2], A1=spoof).assign(family=["-", "-", "tts", "vc"])
    axes = det_figure(table, "").axes[0]
    low, high = axes.get_xlim()
    assert all(np.isfinite(line.get_xydata()).all() for line in axes.lines)
    dots = [line.get_xydata()[0, 0] for line in axes.lines if line.get_marker() == "o"]
    assert len(dots) == 3 and low < min(dots) <= max(dots) < high
    labels = axes.get_legend_handles_labels()[1]
    assert [label.split(":")[0] for label in labels] == ["All spoofs", "TTS", "VC"]
    assert eer in labels[0]


def test_only_the_finished_picture_is_left(tmp_path, table_of):
    save_det_plot(table_of([1, 3], A1=[0, 2]), tmp_path / "det.png", r"costs $\oops$")
    assert [path.name for path in tmp_path.iterdir()] == ["det.png"]
    assert imread(tmp_path / "det.png").std() > 0.01


def test_rates_lie_at_their_normal_deviates():
    lower = np.r_[0, np.geomspace(1e-8, 0.5, 500)]
    line = DetAxes(Figure().subplots()).plot(lower, 1 - lower, clipped=False)
    np.testing.assert_allclose(line.get_data(), norm.ppf([lower, 1 - lower]), atol=1e-4)
