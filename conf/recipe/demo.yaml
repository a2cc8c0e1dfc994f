# @package _global_
# Small batches give a few hundred steps in a few minutes on two cores.
trainer:
  max_epochs: 5
  batch_size: 8
  learning_rate: 1.0e-3
  average_best: false
