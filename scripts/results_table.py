"""Print the results table of docs/detectors.md. Run `python -m scripts.results_table FOLDER...`.

Each folder gives one row. It holds the runs of one recipe, clean and behind an implant.
"""

import argparse
from pathlib import Path

from cidet import Run
from cidet.scoring import read_score_table
from cidet.scoring.intervals import MIN_SEEDS, ResampledEer, mean_eer, resample_eer


def cell(score_files: list[Path]) -> str:
    """The mean EER over seeds in percent, with its 95% interval."""
    seeds = [_resampled(file) for file in score_files]
    # Copies of one seed have no spread, which leaves the interval over speakers alone.
    found = mean_eer(seeds * MIN_SEEDS if len(seeds) == 1 else seeds)
    mean = f"{100 * found.mean:.1f}{'*' * any(each.is_tie_aware for each in seeds)}"
    if found.why_no_interval:
        return mean
    return f"{mean} ({100 * found.low:.0f} to {100 * found.high:.0f})"


def row(folder: Path) -> str:
    runs = [Run(file.parent) for file in sorted(folder.glob("*/metrics.json"))]
    cells = [folder.name]
    for files in ("eval/*/dev/*/scores.csv", "scores.csv"):
        for simulator in ("none", "gmt"):
            own = [run for run in runs if run.metrics["train_simulator"] == simulator]
            cells.append(cell([file for run in own for file in run.path.glob(files)]))
    return f"| {' | '.join(cells)} |"


def _resampled(file: Path) -> ResampledEer:
    table = read_score_table(file)
    is_spoof = (table["label"] == "spoof").to_numpy()
    return resample_eer(table["score"].to_numpy(), is_spoof, table["speaker"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m scripts.results_table", description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    print("| Detector | Dev, clean | Dev, `gmt` | Eval, clean | Eval, `gmt` |\n" + "|---" * 5 + "|")
    print(*map(row, parser.parse_args().folders), sep="\n")
