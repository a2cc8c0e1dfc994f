"""Checking a trial table that is already in memory, and keeping one kind of trial."""

import pandas as pd

from cidet.errors import InputError
from cidet.settings import check_choice
from cidet.study.trial_columns import FLAGS, REAL_FAKE, REQUIRED, SAME_DIFFERENT


def of_one_kind(trials: pd.DataFrame, trial_kind: str | None) -> pd.DataFrame:
    """With `trial_kind` and `simulated`. A given kind picks among two, or names the only one."""
    if missing := [name for name in REQUIRED if name not in trials]:
        raise InputError(f"The trials have no column {' or '.join(missing)}.")
    if trials[REQUIRED].isna().any(axis=None):
        raise InputError(f"The trials have a blank in one of {', '.join(REQUIRED)}.")
    if not trials[["truth", "response"]].isin([0, 1]).all(axis=None):
        raise InputError("truth and response must be 0 or 1. read_trials turns words into those.")
    defaults = {"trial_kind": REAL_FAKE, "simulated": False}
    trials = trials.assign(
        **{name: value for name, value in defaults.items() if name not in trials}
    )
    if blank := [name for name in trials.columns.intersection(FLAGS) if trials[name].isna().any()]:
        raise InputError(f"{blank[0]} is blank for some trials. Join sheets with read_responses.")
    types = dict.fromkeys(REQUIRED, str) | {"truth": int, "response": int, "simulated": bool}
    trials = trials.astype(types).reset_index(drop=True)
    is_mixed = trials["trial_kind"].nunique() > 1
    if trial_kind is None:
        if is_mixed:
            raise InputError(
                "The responses hold two kinds of trial, which cannot be pooled. Choose one with "
                f"trial_kind={REAL_FAKE} or trial_kind={SAME_DIFFERENT}."
            )
        return trials
    check_choice("trial_kind", trial_kind, [REAL_FAKE, SAME_DIFFERENT])
    if is_mixed:
        return trials[trials["trial_kind"] == trial_kind]
    return trials.assign(trial_kind=trial_kind)
