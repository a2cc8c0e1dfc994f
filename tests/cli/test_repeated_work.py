"""What a sweep, or a run started again, does only once; and that it notices a change."""

import shutil
from collections import Counter
from pathlib import Path

from cidet.data import audio_check, fingerprints, read_audio, write_audio
from cidet.training import batches
from cidet.transforms import MVC


def test_a_clip_is_checked_and_hashed_once_until_it_changes(cidet, corpus, tmp_path, monkeypatch):
    calls = Counter()

    def count(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: calls.update([name]) or function(*given))

    count(audio_check, "read_audio")
    count(fingerprints, "file_fingerprint")
    monkeypatch.setattr(fingerprints, "SETTLING_S", 0)
    root = shutil.copytree(corpus, tmp_path / "copy")
    sweep = "train", "detector=silence", "dataset=asvspoof2019", "dataset.root=copy", "-m"
    for _ in range(2):
        cidet(*sweep, "seed=0,1", "test_simulators=[level_matched]").succeeded()
        assert calls == {"read_audio": 48, "file_fingerprint": 48}

    (root / "LA/ASVspoof2019_LA_eval/flac/LA_E_003.flac").write_text("not audio")
    outcome = cidet(*sweep, "seed=2,3")
    assert outcome.err.count("LA_E_003.flac") == 2
    assert calls == {"read_audio": 50, "file_fingerprint": 49}


def test_further_tests_are_added_and_their_changes_refused(cidet, corpus, tmp_path):
    shutil.copytree(corpus / "LA/ASVspoof2019_LA_eval/flac", "ASVspoof2021_LA_eval/flac")
    kinds = ["bonafide bonafide"] * 8 + ["A07 spoof"] * 8
    lines = [
        f"LA_0009 LA_E_{n:03} alaw ita_tx {kind} notrim eval\n" for n, kind in enumerate(kinds)
    ]
    keys = tmp_path / "keys/LA/CM/trial_metadata.txt"
    keys.parent.mkdir(parents=True)
    keys.write_text("".join(lines))

    def train():
        settings = "dataset=asvspoof2019", f"dataset.root={corpus}", "detector=silence"
        return cidet("train", *settings, "test_datasets.asvspoof2021_la=.", "output_dir=run")

    assert "asvspoof2021_la under none" in train().succeeded().err
    assert "asvspoof2021_la under none" not in train().succeeded().err
    result = tmp_path / "run/eval/asvspoof2021_la/eval/none"
    shutil.rmtree(result)
    assert train().succeeded() and (result / "metrics.json").exists()
    clip = tmp_path / "ASVspoof2021_LA_eval/flac/LA_E_000.flac"
    write_audio(clip, read_audio(clip) / 2, 16000)
    train().refused("eval audio")
    keys.write_text("".join(lines[1:]))
    train().refused("eval trial list")


def test_a_sweep_decodes_and_simulates_a_clip_once_and_no_score_changes(cidet, tiny, monkeypatch):
    decoded, simulated, simulate = Counter(), Counter(), MVC.simulate

    def counted(self, waveform, lengths, seeds):
        clips = zip(waveform, lengths, seeds.tolist(), strict=True)
        simulated.update((hash(c[:n].numpy().tobytes()), s) for c, n, s in clips if s not in (1, 2))
        return simulate(self, waveform, lengths, seeds)  # Seeds 1 and 2 are the probe's.

    monkeypatch.setattr(MVC, "simulate", counted)
    monkeypatch.setattr(batches, "read_audio", lambda p, r: decoded.update([p]) or read_audio(p, r))
    job = "train", *tiny, "simulator=mvc", "trainer.fixed_carrier=true", "trainer.max_epochs=2"
    cidet(*job, "trainer.cache_folder=kept", "output_dir=sweep", "seed=0,1", "-m").succeeded()
    assert len(decoded) == 48 and len(simulated) > 48
    assert {*decoded.values(), *simulated.values()} == {1}

    cidet(*job, "trainer.cache_gb=0", "output_dir=plain", "seed=1").succeeded()
    assert max(simulated.values()) > 2
    (kept,) = Path("sweep").glob("*seed1/scores.csv")
    assert kept.read_bytes() == Path("plain/scores.csv").read_bytes()
