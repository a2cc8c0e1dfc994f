"""Bringing response sheets into one table."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cidet.errors import InputError
from cidet.study.trial_columns import FLAGS
from cidet.study.trials import read_trials


def read_responses(paths: Sequence[Path]) -> pd.DataFrame:
    """Several sheets as one table, such as that of people and that of virtual listeners."""
    tables = [read_trials(path) for path in paths]
    # A sheet that lacks a flag has nobody whom it concerns.
    unflagged = {flag: flag != "simulated" for flag in FLAGS if any(flag in t for t in tables)}
    tables = [t.assign(**{k: v for k, v in unflagged.items() if k not in t}) for t in tables]
    listeners = pd.concat(table["listener"].drop_duplicates() for table in tables)
    if len(shared := listeners[listeners.duplicated()]):
        raise InputError(f"Listener {shared.iloc[0]} is in two of the response files. Rename one.")
    trials = pd.concat(tables, ignore_index=True)
    if (differs := trials.groupby("stimulus")["truth"].nunique() > 1).any():
        raise InputError(f"The response files disagree on the truth of {differs.idxmax()}.")
    return trials
