# @package _global_
detector:
  name: envelope
  architecture: envelope
  views: [levels, centred, changes] # one network for each
  channels: 16 # of the first layer; later ones have two and four times as many
  weight_decay: 0.3

trainer:
  max_epochs: 30
  batch_size: 32
  learning_rate: 6.0e-3
