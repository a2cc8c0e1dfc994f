# What the commands that use a trained detector share.
defaults:
  - _self_
  - dataset: null
  - channel: null
  - preprocessor: null
  - simulator: null
  - detector: null
  - trainer: default

checkpoint: null # such as RUN/best.ckpt
weights: null # instead of a checkpoint: the authors' published file; name its detector too
training_root: null # where the checkpoint's corpus is now, if it has moved

# Each of these is by default the checkpoint's.
dataset:
  name: null
  root: null # the corpus, like the simulator, is by default the checkpoint's
channel: {name: null}
preprocessor: {name: null}
simulator: {name: null}
detector: {name: null}
trim_silence: null # true or false; by default as in training
