# @package _global_
# Fitting vocal tracts is slow, and a rehearsal needs few clips.
sample:
  train: {bonafide: 8, per_attack: 1}
  dev: {bonafide: 4, per_attack: 1}
  eval: {bonafide: 4, per_attack: 1}
