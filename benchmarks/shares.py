"""Check the intervals of shares against a known truth: python -m benchmarks.shares"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from cidet.scoring.shares import ErrorShare, SpeakerErrors, stands_out

N_ATTACKS, N_EXPERIMENTS = 13, 500


@dataclass(frozen=True)
class Fakes:
    """Gaussian scores, whose clips have unit variance. All attacks get past equally often."""

    true_share: float
    n_speakers: int = 48
    n_clips: int = 20  # of each speaker and attack
    n_seeds: int = 1
    speaker_sd: float = 0.7
    seed_sd: float = 0.0

    def attacks(self, rng: np.random.Generator) -> list[list[SpeakerErrors]]:
        """Speakers and seeds each move every attack by an amount of its own."""
        spread = np.sqrt(1 + self.speaker_sd**2 + self.seed_sd**2)
        scores = rng.normal(0, 1, (N_ATTACKS, 1, self.n_speakers, self.n_clips))
        scores = scores + rng.normal(0, self.speaker_sd, (N_ATTACKS, 1, self.n_speakers, 1))
        scores = scores + rng.normal(0, self.seed_sd, (N_ATTACKS, self.n_seeds, 1, 1))
        wrong = (scores / spread > -ndtri(self.true_share)).sum(axis=-1)
        trials = np.full(self.n_speakers, self.n_clips)
        return [[SpeakerErrors(seed, trials) for seed in attack] for attack in wrong]


CASES = {
    "one run": Fakes(0.2),
    "one run, rare passes": Fakes(0.005),
    "10 speakers, 4 clips each": Fakes(0.1, n_speakers=10, n_clips=4),
    "5 speakers who differ widely": Fakes(0.2, n_speakers=5, speaker_sd=1.5),
    "3 clips": Fakes(0.3, n_speakers=3, n_clips=1),
    "3 seeds": Fakes(0.2, n_seeds=3, seed_sd=0.15),
    "3 seeds that differ widely": Fakes(0.2, n_seeds=3, speaker_sd=0.1, seed_sd=0.5),
}


def simulate(case: Fakes, n_experiments: int) -> dict[str, float]:
    rng, covered, named = np.random.default_rng(1), list[bool](), list[bool]()
    for _ in range(n_experiments):
        attacks = case.attacks(rng)
        shares = list(map(ErrorShare, attacks))
        pooled = ErrorShare([SpeakerErrors(*each) for each in np.sum(attacks, axis=0)])
        covered += [each.bounds.low <= case.true_share <= each.bounds.high for each in shares]
        named.append(any(stands_out(each, pooled, N_ATTACKS) for each in shares))
    return {"coverage": float(np.mean(covered)), "an attack is named": float(np.mean(named))}


if __name__ == "__main__":
    for name, case in CASES.items():
        found = (f"{key} {share:.1%}" for key, share in simulate(case, N_EXPERIMENTS).items())
        print(f"{name} (true share {case.true_share:.1%}):", "; ".join(found), flush=True)
