"""Listener attributes as columns of the design."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cidet.errors import InputError

_MAX_VALUES = 20


@dataclass(frozen=True)
class Covariate:
    name: str
    reference: float | str  # the mean or the commonest value, at which groups are reported
    terms: list[str]
    columns: np.ndarray  # (listeners, terms)
    scale: float = 1.0  # units of the covariate in one unit of its column


def of_each_listener(trials: pd.DataFrame, name: str) -> pd.Series:
    """By listener, in order of their names. A value typed on only some rows holds for all."""
    if name not in trials:
        raise InputError(f"There is no column {name!r}. The columns are: {', '.join(trials)}.")
    values = trials[name].mask(trials[name].eq("").fillna(False)).groupby(trials["listener"])
    if (varies := values.nunique() > 1).any():
        raise InputError(
            f"Listener {varies.idxmax()} has more than one value of {name}, but the model needs "
            "one. If a person took part under two conditions, give each its own listener code."
        )
    return values.first()


def lacking(values: pd.Series, groups: pd.Series) -> pd.Series:
    """Who has no value although others of their group have.

    What a whole group lacks, as hearing people lack years of implant use, acts in the others.
    """
    return values.isna() & values.notna().groupby(groups).transform("any")


def covariate(name: str, values: pd.Series) -> Covariate:
    known = values.dropna()
    if known.nunique() < 2:
        raise InputError(f"The covariate {name} does not vary between listeners.")
    if pd.api.types.is_numeric_dtype(known) and not pd.api.types.is_bool_dtype(known):
        numbers = values.to_numpy(float, na_value=np.nan)
        if np.isinf(numbers).any():
            raise InputError(f"The covariate {name} has an infinite value.")
        mean, scale = float(np.nanmean(numbers)), float(np.nanstd(numbers))
        columns = np.nan_to_num((numbers[:, None] - mean) / scale)
        return Covariate(name, mean, ["per unit"], columns, scale)

    counts = known.astype(str).value_counts().sort_index()
    if len(counts) > _MAX_VALUES:
        words = known[pd.to_numeric(known, errors="coerce").isna()]
        example = f", such as {words.iloc[0]!r}" if len(words) else ""
        raise InputError(
            f"The covariate {name} is text{example}, and has {len(counts)} values; the limit is "
            f"{_MAX_VALUES}. Make it numbers, or merge values."
        )
    commonest = counts.idxmax()
    others = counts.index.drop(commonest).tolist()
    columns = values.astype(str).to_numpy(object)[:, None] == np.array(others, object)
    terms = [f"{other} against {commonest}" for other in others]
    return Covariate(name, commonest, terms, columns.astype(float))
