"""The score table: one row per trial, stored as scores.csv."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from cidet.errors import InputError
from cidet.io.files import check_file
from cidet.io.spreadsheets import ABSENT, MAX_TABLE_BYTES, repeated_rows, without_guards, write_csv

SCORE_COLUMNS = ["utterance", "speaker", "attack", "label", "score"]
# A table has this column only if its detector was trained together with a pre-processor.
JOINT = "trained_jointly"
JOINT_MARK = "trained with its pre-processor: no result"
JOINT_CAUTION = (
    "This detector was trained together with a pre-processor. The two can agree on a private "
    "signal, so its scores and EER are no result. Judge the pre-processor with a fresh detector: "
    "train with preprocessor=none,learned preprocessor.weights_file=RUN/best.ckpt -m."
)
_EDITED = "If a spreadsheet has saved it again, `cidet evaluate scores=FILE` still reads it."


def write_score_table(path: Path, table: pd.DataFrame) -> None:
    """Write a valid table atomically, with every digit of its scores."""
    _validate(table, f"{path} was not written")
    write_csv(path, table.astype({"score": np.float64}))


def read_score_table(path: Path) -> pd.DataFrame:
    """Read what `write_score_table` wrote. `score` is float64 and every other column is text."""
    check_file(Path(path), MAX_TABLE_BYTES)
    try:
        # Without this, pandas only warns as it drops the surplus fields of a first row.
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            table = pd.read_csv(path, dtype=str, na_filter=False, index_col=False)
        if "score" in table:
            table["score"] = table["score"].to_numpy(dtype=object).astype(np.float64)
    except (OSError, ValueError, pd.errors.ParserWarning) as error:
        reason = str(error).strip().removesuffix(".")
        raise InputError(f"{path} cannot be read as a score table: {reason}. {_EDITED}") from error
    if table.empty or not set(SCORE_COLUMNS) <= set(table):
        needs = f"rows, under a comma-separated header that names {', '.join(SCORE_COLUMNS)}"
        raise InputError(f"{path} cannot be read as a score table: it needs {needs}. {_EDITED}")
    table = without_guards(table)
    _validate(table, str(path))
    return table


def class_scores(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The bona fide scores and the spoof scores."""
    scores, spoof = finite_scores(table), spoof_rows(table)
    return scores[~spoof], scores[spoof]


def finite_scores(table: pd.DataFrame, context: str = "The score table") -> np.ndarray:
    scores = table["score"].to_numpy(np.float64)
    _refuse(table, ~np.isfinite(scores), context, "the score is not finite")
    return scores


def spoof_rows(table: pd.DataFrame, context: str = "The score table") -> np.ndarray:
    """A mask of the spoof trials. Every other trial must be bona fide."""
    spoof, bonafide = (table["label"].isin([label]).to_numpy() for label in ("spoof", "bonafide"))
    _refuse(table, ~(spoof | bonafide), context, "the label is neither bonafide nor spoof")
    return spoof


def value_groups(table: pd.DataFrame, column: str) -> dict[str, np.ndarray]:
    """Row numbers under each known value of `column`, in order of name."""
    if column not in table:
        return {}
    codes, names = table[column].factorize()  # -1 where there is no value
    order = codes.astype(np.min_scalar_type(-1 - len(names))).argsort(kind="stable")  # by radix
    _, *groups = np.split(order, np.searchsorted(codes[order], range(len(names))))
    rows = dict(zip(map(str, names), groups, strict=True))
    return {name: rows[name] for name in sorted(rows) if name not in (ABSENT, "")}


def spoof_groups(table: pd.DataFrame, spoof: np.ndarray, column: str) -> dict[str, np.ndarray]:
    """Those of `value_groups` that are spoofs."""
    groups = {name: rows[spoof[rows]] for name, rows in value_groups(table, column).items()}
    return {name: rows for name, rows in groups.items() if len(rows)}


def _validate(table: pd.DataFrame, context: str) -> None:
    if missing := [name for name in SCORE_COLUMNS if name not in table]:
        raise InputError(f"{context}: these columns are missing: {', '.join(missing)}.")
    finite_scores(table, context)
    spoof_rows(table, context)
    _refuse(table, repeated_rows(table["utterance"]), context, "there is a duplicate row")


def _refuse(table: pd.DataFrame, bad: np.ndarray, context: str, problem: str) -> None:
    if bad.any():
        examples = ", ".join(map(str, table["utterance"][bad].head(3)))
        raise InputError(
            f"{context}: {problem} for {bad.sum():,} of {len(table):,} clips, such as {examples}."
        )
