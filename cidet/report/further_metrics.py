"""What runs measure beside the pooled EER: detection costs, and the EER of each codec."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import pandas as pd

from cidet.report.chains import DetectorInChain, by_detector
from cidet.report.eer_tables import seed_mean
from cidet.report.page.table import PageTable, Text
from cidet.report.results import COSTS

_AS_GIVEN = "† Without dev scores to calibrate on, the scores are taken as log-likelihood ratios."
_NONE = "A t-DCF needs the corpus's ASV scores, and actDCF and Cllr need a calibration."
_CLEAN_ASV = (
    "The t-DCF's speaker verifier (ASV) hears clean audio; only the detector has the chain."
)
_CALIBRATED = ("act_dcf", "cllr")


def costs(tested: Sequence[DetectorInChain]) -> PageTable:
    caption = (
        "The ASVspoof challenges' costs: mean ± standard deviation over seeds. Lower is better, "
        "and a detector that tells nothing gets 1. The two forms of the t-DCF cannot be compared."
    )
    table = PageTable("costs", "Detection costs and calibration", caption)
    done = [each for each in tested if each.cell.results]
    for title, alike in groupby(done, lambda each: each.trials.title):
        texts = {each: _add_costs(table, each) for each in alike}
        keys = [key for key in COSTS if any(key in own for own in texts.values())]
        lines = [
            [Text(each.detector), Text(each.chain.title, each.training)]
            + [own.get(key, Text("none")) for key in keys]
            for each, own in texts.items()
        ]
        table.add(title, ["Detector", "Chain", *map(COSTS.__getitem__, keys)], lines, 2)
    return table


def _add_costs(table: PageTable, each: DetectorInChain) -> dict[str, Text]:
    """Those that every seed has."""
    results = each.cell.results
    seeds = pd.DataFrame([result.measured.costs for result in results])
    is_calibrated = all(result.run.metrics.get("calibrated") for result in results)
    record, texts = each.identity, {}
    for key in COSTS:
        mean, sd = seeds[key].mean(skipna=False), seeds[key].std(skipna=False)
        record |= {key: mean, f"{key}_sd": sd}
        if np.isnan(mean):
            table.note(_NONE)
            continue
        if is_as_given := key in _CALIBRATED and not is_calibrated:
            table.note(_AS_GIVEN)
        if "tdcf" in key and each.chain.is_stated and each.chain.title != "Clean":
            table.note(_CLEAN_ASV)
        texts[key] = Text(f"{mean:.4f}{'†' * is_as_given}", "" if np.isnan(sd) else f"± {sd:.4f}")
    about = {"calibrated": is_calibrated, "n_seeds": len(results), "status": each.cell.status}
    table.records.append(record | about)
    return texts


def per_condition(tested: Sequence[DetectorInChain]) -> PageTable:
    caption = (
        "The trials that share a value; all bona fide trials stand against each vocoder. "
        "EER in %: mean ± standard deviation over seeds."
    )
    table = PageTable("per_condition", "EER of each codec or other condition", caption)
    for own in by_detector([each for each in tested if each.cell.results]):
        found = {key for e in own for r in e.cell.results for key in r.measured.condition_eers}
        for condition, keys in groupby(sorted(found), lambda key: key[0]):
            lines = [[Text(key[1]), *(_add_eer(table, e, key) for e in own)] for key in keys]
            header = [condition.capitalize(), *(each.title for each in own)]
            table.add_wide(f"{own[0].detector} on {own[0].trials.title}", header, lines)
    return table


def _add_eer(table: PageTable, each: DetectorInChain, key: tuple[str, str]) -> Text:
    seeds = [result.measured.condition_eers for result in each.cell.results]
    figures, text = seed_mean(table, [eers[key] for eers in seeds if key in eers])
    about = {"condition": key[0], "value": key[1]}
    table.records.append(each.identity | about | figures | {"status": each.cell.status})
    return Text(text or "none", problem=each.cell.status)
