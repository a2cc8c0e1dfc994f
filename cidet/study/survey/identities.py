"""Everything that touches Prolific ids after the survey: paying people, and finding a record."""

import sqlite3
from datetime import UTC, datetime

import pandas as pd

from cidet.errors import InputError
from cidet.study.survey.codes import code_hash, parse_code
from cidet.study.survey.database import Study
from cidet.study.survey.participants import Stage

_PAYMENT_COLUMNS = ["prolific_id", "status", "code", "attempts", "follow_up", "consented_on"]


def payment_table(study: Study) -> pd.DataFrame:
    """A row per Prolific id, with no answer and no listener id by which to join any.

    Whoever finished is listed as such, also after failing an attention check.
    """
    attempts: dict[str, list[sqlite3.Row]] = {}
    with study.transaction() as db:
        query = "SELECT * FROM participants WHERE prolific_id IS NOT NULL ORDER BY prolific_id"
        for row in db.execute(query):
            attempts.setdefault(row["prolific_id"], []).append(row)
    codes = {
        Stage.FINISHED: study.design.completion_code,
        Stage.SCREENED_OUT: study.design.screened_out_code,
    }
    rows = []
    for prolific_id, own in attempts.items():
        end = next((stage for stage in codes if any(row["stage"] == stage for row in own)), None)
        status, code = ("unfinished", "") if end is None else (str(end), codes[end])
        flags = [f for f in ("implant_conflict", "repeat_attempt") if any(row[f] for row in own)]
        consented = datetime.fromtimestamp(min(row["consented_at"] for row in own), UTC)
        rows.append([prolific_id, status, code, len(own), " ".join(flags), consented.date()])
    return pd.DataFrame(rows, columns=_PAYMENT_COLUMNS)


def find_listeners(study: Study, typed: str) -> list[str]:
    """The records of a personal code, a listener id, or a Prolific id, which can have several."""
    query = """
        SELECT listener FROM participants
        WHERE code_hash = :hash OR :id IN (prolific_id, lower(listener)) ORDER BY listener
    """
    names = {"hash": code_hash(parse_code(typed) or ""), "id": typed.strip().lower()}
    with study.transaction() as db:
        listeners = [listener for (listener,) in db.execute(query, names)]
    if not listeners:
        raise InputError(
            f"{study.folder} has nobody with the personal code, Prolific id or listener id "
            f"{typed!r}. They may have been erased already."
        )
    return listeners
