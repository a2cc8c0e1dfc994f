defaults:
  - command
  - _self_

runs: null # a sweep's folder, or any folder with runs at any depth; output_dir defaults to its report/
listen: true # false leaves out the audio of fakes that runs have kept

hydra:
  help:
    header: |-
      Write report.html, with its tables as CSV and LaTeX and its figures as PDF and PNG.

        cidet report runs=DIR
