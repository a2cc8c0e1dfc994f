"""`cidet study payments`."""

from cidet.cli.job import Job
from cidet.cli.study.survey_settings import EXPORT_FILES, PAYMENTS_FILE, open_study, output_paths
from cidet.spreadsheets import write_csv
from cidet.study.survey.identities import payment_table


def run(job: Job) -> None:
    with open_study(job) as study:
        (path,) = output_paths(job, study, "payments", [PAYMENTS_FILE], apart_from=EXPORT_FILES[0])
        table = payment_table(study)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_csv(path, table)
    path.chmod(0o600)
    n_finished, n_doubts = (table["status"] == "finished").sum(), (table["follow_up"] != "").sum()
    print(f"{len(table)} Prolific ids: {n_finished} finished, {n_doubts} to follow up.")
    print(f"This file identifies people. Delete it once they are paid: {path}")
