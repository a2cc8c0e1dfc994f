# @package _global_
# A rehearsal needs no full-size network.
detector:
  channels: [20, 20, 32, 32, 32, 32]
  gru_width: 64
