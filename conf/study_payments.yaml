defaults:
  - command
  - _self_

study: null # the folder that "cidet study create" made
overwrite: false

hydra:
  help:
    header: |-
      List the Prolific ids to pay or follow up, without any answers.

        cidet study payments study=DIR output_dir=OUT
