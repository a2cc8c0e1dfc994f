"""The tables that say where every figure came from, and what is lacking."""

from collections.abc import Sequence
from typing import Any

from cidet.report.grid import Row
from cidet.report.page.table import PageTable, Text
from cidet.report.results import ALL, Model, enclosing_folder
from cidet.report.runs import FINISHED, FoundRun


def is_job(run: FoundRun) -> bool:
    return run.is_training or enclosing_folder(run) is None


def has_problem(run: FoundRun) -> bool:
    return run.state != FINISHED or bool(run.message)


def jobs(runs: Sequence[FoundRun], models: Sequence[Model]) -> PageTable:
    caption = "Every job, and any further evaluation that gave no result."
    table = PageTable("jobs", "Jobs", caption)
    described = {model.run: model for model in models}
    listed = [run for run in runs if is_job(run) or has_problem(run)]
    lines = []
    for run in sorted(listed, key=lambda run: not has_problem(run)):
        record: dict[str, Any] = {"folder": run.name, "state": run.state, "message": run.message}
        if model := described.get(run):
            record |= {"detector": model.recipe.detector, "simulator": model.trained.label}
            record["seed"] = model.seed
        table.records.append(record)
        state = Text("", problem=run.state) if has_problem(run) else Text(run.state)
        lines.append([Text(run.name), state, Text("", run.message)])
    table.add("", ["Folder", "State", "Message"], lines, 3)
    return table


def seeds(rows: Sequence[Row]) -> PageTable:
    table = PageTable("seeds", "Every seed", "EER in %, and the folder that it was read from.")
    table.is_folded = True
    for row in rows:
        lines = []
        for cell in row.cells:
            for result in cell.results:
                eer, seed = result.measured.eers[ALL], result.model.seed
                table.records.append(
                    cell.identity
                    | {"seed": seed, "eer_percent": 100 * eer.eer, "tie_aware": eer.is_tie_aware}
                    | dict(zip(("n_bonafide", "n_spoof"), result.measured.counts, strict=True))
                    | {"folder": result.run.name}
                )
                shown = table.mean_text(100 * eer.eer, float("nan"), eer.is_tie_aware)
                condition = Text(f"{cell.training.title} / {cell.tested.title}", result.run.name)
                lines.append([condition, Text("none" if seed is None else str(seed)), Text(shown)])
        title = f"{row.label} on {row.trials.title}"
        table.add(title, ["Trained / tested", "Seed", "EER"], lines)
    return table
