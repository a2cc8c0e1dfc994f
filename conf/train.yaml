defaults:
  - command
  - logger: wandb
  - _self_
  - dataset: demo
  - channel: none # or several in a row, such as room+noise+phone
  - preprocessor: none # or learned, between the channel and the implant
  - simulator: none
  - augment: none
  - trainer: default
  - optimizer: null # by default the detector's own
  - scheduler: null
  - callbacks: null
  - detector: aasist # brings its published recipe
  - optional recipe: ${dataset} # a corpus may bring its own instead
  - optional recipe/detector: ${dataset}_${detector}
  - experiment: none
  - optional experiment/dataset: ${experiment}_${dataset}
  - optional experiment/detector: ${experiment}_${detector}
  - optional experiment/dataset/detector: ${experiment}_${dataset}_${detector}

seed: 0 # sets the weights, batch order, crops, carriers and augmentation
weights: null # fine-tune: start from the authors' published file, or any file of weights
checkpoint: null # or from RUN/best.ckpt, whose detector, chain and corpus become the defaults
trim_silence: false # cut leading and trailing silence before the simulator
train_families: null # keep these of tts, vc and tts_vc in train and dev, such as [tts]
test_families: null # likewise for eval
sample: {train: null, dev: null, eval: null} # a random part, such as '{bonafide:100,per_attack:50}'

# Further tests of the chosen checkpoint: each of these simulators, on each of these corpora too.
test_simulators: [] # also score eval under these, such as [none,gmt,mvc]
test_datasets: # also score this corpus: its root, or auto to look beside dataset.root
  asvspoof2021_la: null
  asvspoof2021_df: null
  asvspoof5: null
  in_the_wild: null

report: false # end a sweep with `cidet report`
examples: auto # fakes that got past, kept as audio: 3 of a corpus that may be shared, none of your own
deviations: [] # from the paper; with any, the report prints them and the paper's tables

trainer: # add any other argument of Lightning's Trainer as +trainer.KEY=VALUE
  max_epochs: 100 # the detector and the corpus bring their own recipe
  batch_size: 32 # over all devices
  learning_rate: 1.0e-4
  precision: auto # bfloat16 where the hardware has it, else float32; scoring is always float32
  keep_on_tie: first # first or last, among epochs with the same dev EER
  average_best: false # also try the mean weights of all epochs that were best so far
  fixed_carrier: false # true gives each clip one carrier, instead of a new one every epoch
  clips_per_epoch: null # by default as many as the training split has
  bonafide_share: null # draw clips at random, this share of them bona fide, and rare voices more often
  gradient_clip_val: null # the largest norm of all gradients together
  gradient_clip_algorithm: null # or value, to clip each gradient by itself
  accumulate_grad_batches: null # step the optimiser once in this many batches
  checkpoint_minutes: 10 # between saves of last.ckpt within an epoch

hydra:
  help:
    header: |-
      Train a detector behind a simulator, choose its checkpoint on dev, then score eval.

        cidet train detector=aasist simulator=gmt
        cidet train dataset=asvspoof2019 dataset.root=DIR detector=air simulator=none,gmt,mvc -m
        cidet train experiment=paper dataset.root=DIR -m hydra/launcher=slurm
