"""Scoring a freshly trained checkpoint under other simulators and on other corpora."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cidet.data.corpora import holds_eval_audio
from cidet.jobs.evaluator import Evaluator
from cidet.runs.folder import RunFolder
from cidet.runs.inputs import calibration_digests
from cidet.runtime.composition import config_option
from cidet.scoring.metrics import spelt_eer
from cidet.training import ranks
from cidet.training.batches import Split
from cidet.training.checkpoint import Checkpoint, Description
from cidet.training.pipeline import Pipeline
from cidet.training.recipe import Hardware
from cidet.training.trials import Selected
from cidet.transforms import build_simulator, simulator_label
from cidet.transforms.chain import sound_label

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FurtherTests:
    """Every simulator on every corpus, but for the pair that the run itself reports."""

    simulators: list[dict[str, Any]]  # the first is that of training
    corpora: list[Selected]  # likewise

    @classmethod
    def asked_for(
        cls, settings: dict[str, Any], training: Description, own: Selected
    ) -> "FurtherTests | None":
        given = settings["test_simulators"]
        simulators = {simulator_label(settings["simulator"]): settings["simulator"]}
        for each in given if isinstance(given, list) else [given]:
            simulator = each if isinstance(each, dict) else config_option("simulator", each)
            build_simulator(simulator)  # refuses bad settings before training
            simulators.setdefault(simulator_label(simulator), simulator)
        datasets = [
            config_option("dataset", name) | {"root": str(root)}
            for name, given_root in settings["test_datasets"].items()
            if (root := _root_of(name, given_root, own.dataset["root"])) is not None
        ]
        if len(simulators) == 1 and not datasets:
            return None
        others = [Selected.load(each, "eval", settings["test_families"]) for each in datasets]
        corpora = [own, *(each.sampled(training.sample, training.seed) for each in others)]
        return cls(list(simulators.values()), corpora)

    def run(self, folder: RunFolder, hardware: Hardware, examples: int | str) -> None:
        """Skips those that are done, so it also serves a run that has gained a corpus."""
        checkpoint = Checkpoint.load(file := folder.best_checkpoint)
        trained, about = Pipeline.of_checkpoint(checkpoint, file), checkpoint.description
        checked: dict[Selected, Split] = {}
        for simulator in self.simulators:
            evaluator = Evaluator(trained.under({"simulator": simulator}), hardware, None, examples)
            label, own = evaluator.pipeline.chain.label, evaluator.pipeline.settings
            for tested in self.corpora[simulator is self.simulators[0] :]:
                beside, settings = evaluator.evaluation(tested)
                if ranks.on_main(partial(beside.is_finished, settings)):
                    evaluator.keep_examples(tested.manifest, beside)
                    continue
                if tested not in checked:
                    checked[tested] = evaluator.checked(tested.manifest)
                result = evaluator.measure(tested, checked[tested], tested.manifest.asv_table())
                if (
                    evaluator.calibration is not None
                    and about.calibrations.get(label) != evaluator.calibration
                ):
                    about.calibrations[label] = evaluator.calibration
                    about.calibrated_code[sound_label(own)] = calibration_digests(own)
                    ranks.on_main(lambda: checkpoint.save(file))
                evaluator.keep(tested, result)
                evaluator.keep_examples(tested.manifest, beside, result)
                eer = spelt_eer(result.metrics["eer"], result.metrics["tie_aware_eer"])
                log.info("%s under %s: %s", tested.manifest.corpus, label, eer)


def _root_of(name: str, given: object, training_root: str | None) -> Path | None:
    if given is None:
        return None
    if given != "auto":
        return Path(str(given)).expanduser().resolve()
    nearby = [] if training_root is None else [Path(training_root), Path(training_root).parent]
    root = next((place for place in nearby if holds_eval_audio(name, place)), None)
    if root is None:
        log.warning("%s is not beside the training corpus, so it is not scored.", name)
    return root
