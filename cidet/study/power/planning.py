"""The fewest implant users who reach a goal, for each way of running a study."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cidet.errors import InputError
from cidet.settings import check_number
from cidet.study.model import Population
from cidet.study.power.precision import Precision
from cidet.study.power.rehearsal import rehearse

EQUAL = "equal"  # as many hearing listeners as implant users
MIN_LISTENERS, MAX_LISTENERS = 3, 10_000

_MAX_DESIGNS = 100
_SHARED_SPREAD = (
    "These are listeners who remain after exclusions, and both groups are taken to be equally "
    "varied. If implant users vary more, state their sd_d."
)


@dataclass(frozen=True)
class Plan:
    difference: float  # hearing minus implant
    designs: pd.DataFrame  # a row for each number of trials and of hearing listeners
    curves: pd.DataFrame  # the same against the number of implant users

    @property
    def cautions(self) -> list[str]:
        cautions = [_SHARED_SPREAD]
        if (self.designs["n_implant"] == MAX_LISTENERS).any():
            cautions.append(
                f"Where even {MAX_LISTENERS:,} implant users fall short, the row shows what they "
                "would give. Add hearing listeners or trials."
            )
        return cautions


def plan_study(
    population: Population,
    n_trials: Sequence[int] = (20,),
    n_hearing: Sequence[int | str] = (EQUAL,),
    *,
    n_implant: int | None = None,
    power: float = 0.8,
    interval_width: float | None = None,
    alpha: float = 0.05,
    parameter: str = "d",
    simulations: int = 0,
    seed: int = 0,
) -> Plan:
    """The goal is `interval_width` if given, else `power`. With `n_implant` there is no search.

    Where no number of implant users reaches the goal, a row shows the most that they can give.
    """
    check_number("alpha", alpha, 1e-6, below=0.5)
    check_number("power", power, above=alpha, below=1)
    check_number("simulations", simulations, 0, 100_000, whole=True)
    check_number("seed", seed, 0, whole=True)
    if interval_width is not None:
        check_number("interval_width", interval_width, above=0)
    if n_implant is not None:
        check_number("n_implant", n_implant, MIN_LISTENERS, MAX_LISTENERS, whole=True)
    for each in (each for each in n_hearing if each != EQUAL):
        check_number(f"n_hearing, unless {EQUAL},", each, MIN_LISTENERS, MAX_LISTENERS, whole=True)
    if not 0 < len(n_trials) * len(n_hearing) <= _MAX_DESIGNS:
        raise InputError(f"n_trials and n_hearing must make 1 to {_MAX_DESIGNS} combinations.")
    precisions = {each: Precision(population, each, parameter) for each in n_trials}
    difference = precisions[n_trials[0]].difference
    if abs(difference) < 1e-9 and interval_width is None and n_implant is None:
        raise InputError(
            f"The groups have the same {parameter}, so there is no difference to detect. State "
            f"{parameter}_implant, or plan for an interval_width."
        )

    def outcome(trials: int, hearing: int | str, implant: int) -> dict[str, Any]:
        sizes = implant if hearing == EQUAL else int(hearing), implant
        found = {
            "power": precisions[trials].power(*sizes, alpha),
            "interval_width": precisions[trials].interval_width(*sizes, alpha),
        }
        is_enough = found["power"] >= power
        if interval_width is not None:
            is_enough = found["interval_width"] <= interval_width
        design = {"n_trials": trials, "hearing": str(hearing), "n_hearing": sizes[0]}
        return design | {"n_implant": implant, **found, "reaches_goal": is_enough}

    def fewest(trials: int, hearing: int | str) -> int:
        sizes = range(MIN_LISTENERS, MAX_LISTENERS)
        first = bisect_left(sizes, True, key=lambda n: outcome(trials, hearing, n)["reaches_goal"])
        return MIN_LISTENERS + first

    ways = [(trials, hearing) for trials in precisions for hearing in dict.fromkeys(n_hearing)]
    designs = [outcome(*way, n_implant or fewest(*way)) for way in ways]
    feasible = [design for design in designs if design["reaches_goal"] or n_implant]
    for design in feasible if simulations else []:
        sizes = design["n_hearing"], design["n_implant"], design["n_trials"]
        found = rehearse(
            population, *sizes, n_studies=simulations, parameter=parameter, alpha=alpha, seed=seed
        )
        design |= {f"simulated_{name}": value for name, value in found._asdict().items()}

    widest = 1.5 * max((design["n_implant"] for design in feasible), default=200)
    shown = np.unique(np.geomspace(MIN_LISTENERS, max(widest, 20), 60).round().astype(int))
    curves = [outcome(*way, int(implant)) for way in ways for implant in shown]
    return Plan(difference, pd.DataFrame(designs), pd.DataFrame(curves))
