# @package _global_
# The best recipe that we know behind an implant.
defaults:
  - override /augment: forgery
  - override /detector: envelope

trainer:
  max_epochs: 1 # so dev chooses no weights
  clips_per_epoch: 96000
  bonafide_share: 0.75 # half of which are then forged
