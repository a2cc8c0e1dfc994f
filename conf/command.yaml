# What all commands share.
defaults:
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

output_dir: null # the folder for the results; null lets cidet name one
swept: [] # filled in by a sweep, whose jobs each get a folder in output_dir

hydra:
  output_subdir: null
  callbacks:
    sweep:
      _target_: cidet.cli.sweep.Planner
  run:
    dir: .
  sweep:
    dir: ${sweep_root:}/.hydra
    subdir: .
