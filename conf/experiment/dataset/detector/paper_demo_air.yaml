# @package _global_
# A rehearsal needs no full-size network.
detector:
  channels: [16, 32, 64]
