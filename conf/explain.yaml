defaults:
  - command
  - logger: wandb
  - trained_detector
  - _self_

compare: null # a second checkpoint: one of the two is clean, and the other has an implant
audio: null # explain this file or folder instead of a corpus; its target is spoof unless you name one
split: eval # or train or dev
attacks: null # such as [A09,A17,bonafide]; by default all
clips: 10 # of each attack, and of bona fide speech
seed: 0 # draws the clips
target: true_class # or bonafide or spoof
top_share: 0.3 # of the plane that a mask keeps
through_implant: true # also explain through the implant, back to the original audio

method: auto # gradients or occlusion; auto takes occlusion for a clip whose gradients fail in any view
steps: 16 # of integrated gradients; split in three while the completeness error is too large
max_steps: 144 # no step is shorter than the path divided by this
max_error: 0.05 # the completeness bound, as a share of the score's range along the path
max_error_through: 0.2 # through an implant, whose switches move the score without any gradient

deletion: true # measure deletion curves
randomised_clips: 1 # of each attack, explained again with shuffled weights

hydra:
  help:
    header: |-
      Show which times and frequencies a detector relies on, by XRAI, before and after an implant.

        cidet explain checkpoint=RUN/best.ckpt
        cidet explain checkpoint=CLEAN/best.ckpt compare=SIMULATED/best.ckpt attacks=[A09,A17]
