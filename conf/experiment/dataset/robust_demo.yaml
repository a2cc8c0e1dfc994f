# @package _global_
trainer:
  clips_per_epoch: 8000
  batch_size: 32
  learning_rate: 6.0e-3
