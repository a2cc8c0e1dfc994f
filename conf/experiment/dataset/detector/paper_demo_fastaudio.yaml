# @package _global_
# A rehearsal needs no full-size network.
detector:
  channels: 64
