"""Which detector hears what in an explanation."""

from dataclasses import replace

from cidet.errors import InputError
from cidet.jobs.job import Job
from cidet.jobs.loading import named_pipeline
from cidet.saliency import Method
from cidet.saliency.views import HEARD, ORIGINAL, THROUGH, View
from cidet.settings import Share, check
from cidet.training.pipeline import Pipeline
from cidet.training.recipe import Hardware
from cidet.transforms import Chain
from cidet.transforms.build import STAGES
from cidet.transforms.chain import sound_label, stage_records


def pipelines_of(job: Job) -> list[Pipeline]:
    """The one pipeline, or the clean one and then the one with an implant."""
    if job.settings["compare"] is None:
        return [named_pipeline(job)]
    if job.settings["simulator"] != {"name": None}:
        raise InputError("With compare=, each detector keeps its simulator. Leave out simulator=.")
    second = {"checkpoint": job.settings["compare"], "weights": None, "detector": {"name": None}}
    pair = [named_pipeline(job), named_pipeline(replace(job, settings=job.settings | second))]
    clean, implanted = sorted(pair, key=_has_implant)
    if _has_implant(clean) or not _has_implant(implanted):
        labels = " and ".join(each.columns["test_simulator"] for each in pair)
        raise InputError(
            f"compare= needs one clean detector and one with an implant; these have {labels}. "
            "To explain each alone, write checkpoint=A,B -m."
        )
    if clean.chain.trim_silence != implanted.chain.trim_silence:
        raise InputError("Only one of the two trims silence. Set trim_silence=true or false.")
    if _channel(clean) != _channel(implanted):
        raise InputError("The two have different channels. Name one for both with channel=.")
    corpora = [each.provenance.dataset["name"] for each in pair if each.provenance.training]
    if len(set(corpora)) > 1 and job.settings["audio"] is None:
        raise InputError(f"The two were trained on {' and '.join(corpora)}. Name one: dataset=.")
    return [clean, implanted]


def views_of(job: Job, pipelines: list[Pipeline], hardware: Hardware) -> list[View]:
    given, first, last = job.settings, pipelines[0], pipelines[-1]
    keys = ("method", "top_share", "steps", "max_steps", "max_error")
    method = Method(*(given[key] for key in keys))
    check("max_error_through", given["max_error_through"], Share)

    def view(name: str, pipeline: Pipeline, audio: str, method: Method = method) -> View:
        is_bypassed = name == ORIGINAL and _has_implant(pipeline)
        changes = {"trim_silence": False}  # Clips are trimmed as they are read.
        bypass = Chain(
            channel=pipeline.settings.get("channel"), sample_rate=pipeline.chain.sample_rate
        )
        used = (
            pipeline.under(bypass if is_bypassed else changes)
            .to(hardware.device)
            .requires_grad_(False)
        )
        method.tries_gradients(used.detector.is_differentiable)  # refuses before any work is done
        title = f"{pipeline.columns['detector']}, {audio}"
        return View(name, title, used.detector, used.chain, method)

    # Every view has the channel, so that they differ by the implant alone.
    by_channel = f" through {channel}" if (channel := _channel(first)) else ""
    views = [view(ORIGINAL, first, f"original audio{by_channel}")]
    if not _has_implant(last):
        return views
    label = sound_label(last.settings)
    views.append(view(HEARD, last, f"after {label}"))
    if not given["through_implant"]:
        return views if len(pipelines) > 1 else views[1:]
    lenient = replace(method, max_error=given["max_error_through"])
    return [*views, view(THROUGH, last, f"original through {label}", lenient)]


def mismatch_notes(pipelines: list[Pipeline], views: list[View]) -> list[str]:
    """A map of audio that a detector never met in training says little about the implant."""
    last = pipelines[-1].columns
    if unlike := [g for g in STAGES if last.get(f"train_{g}") != last.get(f"test_{g}")]:
        if pipelines[-1].provenance.training is None:
            heard = sound_label(pipelines[-1].settings)
            return [f"{last['detector']} was not trained here, so it may never have met {heard}."]
        return [
            f"{last['detector']} was trained with {group} {last[f'train_{group}']}, and is "
            f"explained here with {last[f'test_{group}']}."
            for group in unlike
        ]
    if len(pipelines) == 1 and len(views) > 1:
        return [
            f"The map of original audio is that of a detector trained on {last['test_simulator']}. "
            "For one trained on clean audio, add compare=CHECKPOINT."
        ]
    return []


def _has_implant(pipeline: Pipeline) -> bool:
    """A pre-processor belongs to the implant, so the view of original audio is without it."""
    return pipeline.settings["simulator"]["name"] != "none" or "preprocessor" in pipeline.settings


def _channel(pipeline: Pipeline) -> str | None:
    return stage_records(pipeline.settings).get("channel_label")
