defaults:
  - command
  - logger: wandb
  - trained_detector
  - _self_

scores: null # instead of a detector: anyone's "utterance score" file
keys: null # with scores: the protocol that labels them
dev_scores: null # with scores: the same system's dev scores, which set the threshold
dev_keys: null # the protocol that labels those
seed: null # with scores: files of one detector and chain are averaged over their seeds
asv_scores: null # for the t-DCF; by default the corpus's own, where it has them
phase: eval # with scores and ASVspoof 2021 keys; for a corpus, use dataset.phase
split: eval # or train or dev
test_families: null # such as [vc]
sample: {train: null, dev: null, eval: null} # a random part, such as '{bonafide:100,per_attack:50}'
threshold_from: training # the dev split that chose the checkpoint; or dataset, for the tested corpus's
examples: auto # fakes that got past, kept as audio: 3 of a corpus that may be shared, none of your own

hydra:
  help:
    header: |-
      Score a split with a checkpoint or published weights, or measure a score file.

        cidet evaluate checkpoint=RUN/best.ckpt simulator=none
        cidet evaluate detector=aasist weights=AASIST.pth dataset=asvspoof2019 dataset.root=DIR
        cidet evaluate scores=FILE keys=PROTOCOL asv_scores=FILE
        cidet evaluate scores=FILE dev_scores=FILE detector.name=fusion simulator=gmt
