"""What a reader must know before quoting a figure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from cidet.errors import first_few
from cidet.report import paper
from cidet.report.names import corpus_title, detector_title, hashable, published_recipe, spelt
from cidet.report.page.table import PageTable, Text
from cidet.report.results import Model, ScoredRun
from cidet.report.runs import FoundRun
from cidet.runs.identity import EXTRA_OUTPUTS, OPERATIONAL_SETTINGS, flattened, is_under

_ABOUT_INVERSION = "look inverted or are no better than chance"
_MAX_WARNINGS = 5


def notices(results: Sequence[ScoredRun]) -> list[str]:
    """The runs' own notes on their corpus, each with the detectors that it concerns."""
    return _by_detectors(
        (str(notice), result.model.recipe.detector)
        for result in results
        if (notice := result.run.metrics.get("notice"))
    )


def inversions(results: Sequence[ScoredRun]) -> list[str]:
    notes = (str(result.run.metrics.get("notes")) for result in results)
    count = sum(_ABOUT_INVERSION in each for each in notes)
    sentence = (
        f"In {count:,} of {len(results):,} evaluations the EER is above 50%: the scores are "
        "inverted or no better than chance. They are reported as they are."
    )
    return [sentence] if count else []


def warnings(runs: Sequence[FoundRun]) -> list[str]:
    """Those that the jobs printed. The table has them all."""
    texts = list(_runs_by_text(runs, "cautions"))
    rest = [f"{len(texts) - _MAX_WARNINGS:,} more warnings stand under Cautions."]
    return texts[:_MAX_WARNINGS] + rest * (len(texts) > _MAX_WARNINGS)


def table(runs: Sequence[FoundRun]) -> PageTable:
    caption = "Every warning and note that a job printed with its result."
    found, lines = PageTable("cautions", "Warnings and notes", caption), []
    for key, kind in (("cautions", "warning"), ("notes", "note")):
        for text, names in _runs_by_text(runs, key).items():
            found.records += [{"kind": kind, "text": text, "folder": name} for name in names]
            where = Text("", "all" if 2 < len(names) == len(runs) else first_few(names, 2))
            lines.append([Text(kind.capitalize(), is_strong=kind == "warning"), Text(text), where])
    found.add("", ["Kind", "Caution", "Runs"], lines, 3)
    return found


def _runs_by_text(runs: Sequence[FoundRun], key: str) -> dict[str, list[str]]:
    names = defaultdict(list)
    for run in runs:
        texts = run.metrics.get(key)
        for text in texts if isinstance(texts, list) else []:
            names[str(text)].append(run.name)
    return names


def deviations(models: Sequence[Model]) -> list[str]:
    """Departures from the paper's protocol that show in the training jobs' settings."""
    known = [model for model in models if model.run.config]
    found = [(each, model.recipe.detector) for model in known for each in _departures(model)]
    found += [
        ("Each seed was trained on a sample of its own.", model.recipe.detector)
        for model in known
        if (model.run.config.get("sample") or {}).get("train")
    ]
    precisions = defaultdict(set)
    for model in (each for each in known if "precision_in_training" in each.run.metrics):
        precisions[model.recipe].add(model.run.metrics["precision_in_training"])
    found += [
        (f"Its runs were trained in {' and '.join(sorted(own))}.", recipe.detector)
        for recipe, own in precisions.items()
        if len(own) > 1
    ]
    versions = sorted({str(model.run.config.get("cidet_version")) for model in known})
    mixed = [f"The runs come from different versions of cidet: {', '.join(versions)}."]
    return _by_detectors(found) + mixed * (len(versions) > 1)


def _departures(model: Model) -> Iterator[str]:
    settings, detector = dict(model.recipe.settings), model.recipe.detector
    recipe, train_digest = published_recipe(detector), model.run.config["digests"].get("train")
    if detector not in paper.DETECTORS:
        yield "This detector is not in the paper."
    if (corpus := str(settings.get("dataset.name"))) != paper.CORPUS:
        yield f"Trained on {corpus_title(corpus)}, not on {corpus_title(paper.CORPUS)}."
    elif detector != "vtr" and train_digest not in paper.OFFICIAL_TRAIN_DIGESTS:
        yield "The training trials are not the full official list."
    stored = flattened(model.run.config)  # an older run lacks the settings that came later
    changes = [
        f"{key}={spelt(settings.get(key))} instead of {spelt(value)}"
        for key, value in ({"train_families": None} | recipe).items()
        if key in stored and settings.get(key) != hashable(value)
        if not is_under(key, OPERATIONAL_SETTINGS + EXTRA_OUTPUTS)
    ]
    if changes:
        yield f"The recipe was changed: {'; '.join(changes)}."
    has_epochs = "trainer.max_epochs" in recipe
    if has_epochs and model.trained.name != "none" and not settings.get("trainer.fixed_carrier"):
        yield "Each clip had a new carrier every epoch; the paper simulated each clip once."
    if "channel" in settings:
        yield "Trained behind a channel, which the paper does not have."
    if "preprocessor" in settings:
        yield "Trained behind a pre-processor, which the paper does not have."
    if settings.get("trim_silence"):
        yield "Silence was trimmed."
    augment = settings.get("augment.name", "none")
    if augment != ("fastaudio" if detector == "fastaudio" else "none"):
        yield f"Trained with augment={augment}, unlike the detector's original."


def _by_detectors(found: Iterable[tuple[str, str]]) -> list[str]:
    detectors = defaultdict(set)
    for sentence, detector in found:
        detectors[sentence].add(detector_title(detector))
    return [f"{', '.join(sorted(own))}: {sentence}" for sentence, own in detectors.items()]
