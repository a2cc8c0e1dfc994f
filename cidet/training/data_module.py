"""The training and development splits, as a stream of batches that can resume at any step."""

from typing import cast

from pytorch_lightning import LightningDataModule

from cidet.errors import InputError
from cidet.training import ranks
from cidet.training.batches import Draw, Split
from cidet.training.pipeline import Pipeline
from cidet.training.recipe import Hardware, Recipe
from cidet.training.sampling import epoch_rows
from cidet.training.seeds import derived_seed
from cidet.training.simulation import ScoringBatches, TrainingBatches


class TrainingData(LightningDataModule):
    def __init__(
        self,
        pipeline: Pipeline,
        train: Split,
        dev: Split,
        recipe: Recipe,
        hardware: Hardware,
        seed: int,
    ) -> None:
        super().__init__()
        self._pipeline = pipeline
        self.train, self.dev, self.hardware, self.seed = train, dev, hardware, seed
        # Limits are applied here, so that each step belongs to one epoch and resuming is exact.
        self._overfits = recipe.lightning.get("overfit_batches", 0)
        limit = self._overfits or recipe.lightning.get("limit_train_batches", 1.0)
        self._epoch_clips = recipe.clips_per_epoch or len(train)
        whole = self._epoch_clips // recipe.batch_size
        self.steps_per_epoch = min(whole, limit) if isinstance(limit, int) else int(whole * limit)
        self.recipe = recipe.fitted_to(self.steps_per_epoch)

    def check_batch_size(self) -> None:
        size, processes = self.recipe.batch_size, self.hardware.process_count
        if self._epoch_clips < size:
            is_set = self.recipe.clips_per_epoch is not None
            raise InputError(
                f"{'trainer.clips_per_epoch' if is_set else self.train.manifest.source} gives "
                f"{self._epoch_clips} training clips, fewer than one batch of {size}. "
                "Lower trainer.batch_size."
            )
        if not self.steps_per_epoch:
            raise InputError(f"{self.recipe.shortened_by[0]} leaves no batch to train on.")
        if size % processes or size < 2 * processes:
            raise InputError(
                f"trainer.batch_size counts the clips of all {processes} devices together. It "
                f"must give each the same number, at least 2; {size} does not."
            )

    def batches_from(self, step: int) -> TrainingBatches:
        """The rest of the epoch in which `step` lies. The last, partial batch is dropped."""
        epoch, done = divmod(step, self.steps_per_epoch)
        epoch_seed = derived_seed("epoch", self.seed, 0 if self._overfits else epoch)
        trials, size = self.train.manifest.trials, self.recipe.batch_size
        count, share = self.steps_per_epoch * size, self.recipe.bonafide_share
        batches = epoch_rows(trials, count, share, epoch_seed).reshape(-1, size)[done:]
        draws = [
            Draw(
                ranks.own_share(rows),
                self._carrier_salt(epoch_seed, done + later),
                derived_seed("augmentation", self.seed, step + later, ranks.rank()),
            )
            for later, rows in enumerate(batches.tolist())
        ]
        return TrainingBatches(self._pipeline, self.train, draws, self.hardware)

    def _carrier_salt(self, epoch_seed: int, batch: int) -> int | None:
        """New for each epoch, or for each batch where a clip can recur within an epoch."""
        if self.recipe.fixed_carrier:
            return None
        recurs = self._epoch_clips > len(self.train) or self.recipe.bonafide_share is not None
        return derived_seed("batch", epoch_seed, batch) if recurs else epoch_seed

    def train_dataloader(self) -> TrainingBatches:
        assert self.trainer is not None
        return self.batches_from(cast(int, self.trainer.lightning_module.step))

    def val_dataloader(self) -> ScoringBatches:
        draws = ranks.own_share(self.dev.scoring_draws())
        return ScoringBatches(self._pipeline, self.dev, draws, self.hardware)
