"""`cidet hearing`."""

from cidet.jobs.hearing import measure_hearing, write_hearing
from cidet.jobs.hearing.page import PAGE, RECORD
from cidet.jobs.job import Job, folder_name
from cidet.training.frozen import loaded_chain
from cidet.training.recipe import Hardware
from cidet.transforms.chain import CHAIN_KEYS


def run(job: Job) -> None:
    settings, chain = job.settings, loaded_chain(job.settings)
    name = job.name([folder_name(f"hearing-{chain.label}")], CHAIN_KEYS)
    folder = job.folder(name).path
    job.check_overwrite([folder / PAGE, folder / RECORD])
    hearing = measure_hearing(
        chain,
        job.listed("tests"),
        sentences_file=job.path("sentences_file"),
        device=Hardware.from_settings(settings["trainer"]).device,
        **{key: settings[key] for key in ("recogniser", "language", "level_dbfs", "seed")},
    )
    page = write_hearing(hearing, folder)
    print(f"{chain.label}: {hearing.headline}")
    for sentence in hearing.sentences:
        print(f"  {sentence}")
    print(f"Page: {page}")
