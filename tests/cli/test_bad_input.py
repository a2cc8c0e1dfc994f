"""Mistakes stop a command with one message, before anything is trained or written."""

import shutil

import pytest

EVAL_CLIP = "LA/ASVspoof2019_LA_eval/flac/LA_E_003.flac"
DEV_PROTOCOL = "LA/ASVspoof2019_LA_cm_protocols/ASVspoof2019.LA.cm.dev.trl.txt"
EVAL_ASV = "LA/ASVspoof2019_LA_asv_scores/ASVspoof2019.LA.asv.eval.gi.trl.scores.txt"


def keep_lines(path, keep):
    path.write_text("".join(keep(path.read_text().splitlines(keepends=True))))


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        (EVAL_CLIP, lambda path: path.unlink(), "does not exist"),
        (EVAL_CLIP, lambda path: path.write_text("not audio"), "cannot be decoded"),
        (
            DEV_PROTOCOL,
            lambda path: keep_lines(path, lambda lines: [*lines[:4], "june LA_D_9\n", *lines[4:]]),
            "line 5",
        ),
        (DEV_PROTOCOL, lambda path: keep_lines(path, lambda lines: lines[:8]), "only one class"),
        (
            EVAL_ASV,
            lambda path: (path.parent.mkdir(), path.write_text("bonafide target 1\n")),
            "no nontarget",
        ),
    ],
)
def test_a_damaged_corpus_is_refused_before_training(
    cidet, corpus, tiny, tmp_path, file, damage, cause
):
    damage(shutil.copytree(corpus, tmp_path / "copy") / file)
    cidet("train", *tiny, "dataset.root=copy").refused(file, cause)
    assert not (tmp_path / "outputs").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train dataset=asvspoof2019", "needs dataset.root"),
        ("train dataset=asvspoof2019 dataset.root=nowhere", "nowhere is not a folder"),
        ("train dataset=asvspoof2019 dataset.root=.", "does not hold ASVspoof 2019 LA"),
        ("train simulator=gmtt", "gmt"),
        ("train simulator=null", "simulator=none"),
        ("train trainer.epochs=3", "epochs"),
        ("train +trainer.clip=1", "There is no trainer.clip"),
        ("train +sed=1", "There is no setting sed"),
        ("train trainer.max_epochs=0", "trainer.max_epochs must be"),
        ("train trainer.batch_size=9999", "fewer than one batch"),
        ("train seed=1,2", "multirun"),
        ("train train_families=[speech]", "Unknown attack family"),
        ("evaluate", "exactly one of"),
        ("evaluate weights=AASIST.pth", "detector=aasist"),
        ("evaluate scores=s.txt dataset=demo", "takes no dataset"),
        ("evaluate scores=absent.txt", "absent.txt does not exist"),
    ],
)
def test_a_mistaken_command_says_what_to_change(cidet, tmp_path, arguments, cause):
    cidet(*arguments.split()).refused(cause)
    assert not list(tmp_path.iterdir())


def test_diverging_training_stops_with_advice(cidet, tiny, tmp_path):
    cidet("train", *tiny, "trainer.learning_rate=1e30", "output_dir=run").refused("diverged")
    assert not (tmp_path / "run/best.ckpt").exists()
