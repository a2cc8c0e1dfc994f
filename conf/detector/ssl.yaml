# @package _global_
detector:
  name: ssl
  architecture: ssl
  model_name: facebook/wav2vec2-xls-r-300m
  model_folder: null # a downloaded model, used in place of model_name
  layers: null # keep only this many transformer layers
  freeze_front_end: false # true suits a CPU; raise trainer.learning_rate to 1e-3 with it
  front_end_learning_rate: 1.0e-6
  crop_s: 4.0375
  training_crop: null # random by default; with start, frozen features are computed only once
  bonafide_weight: 0.9
  weight_decay: 1.0e-4

trainer:
  max_epochs: 100
  batch_size: 14
  learning_rate: 1.0e-6 # of the back end
