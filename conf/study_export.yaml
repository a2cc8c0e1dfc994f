defaults:
  - command
  - _self_

study: null # the folder that "cidet study create" made
confirmed_file: null # people to count despite a conflict or a repeated attempt, one id a line
overwrite: false

hydra:
  help:
    header: |-
      Write the answers as a de-identified trial table. The survey may be running.

        cidet study export study=DIR output_dir=OUT
