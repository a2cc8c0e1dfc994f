defaults:
  - command
  - _self_

study: null # the folder that "cidet study create" made
participant: null # a personal code, a Prolific id or a listener id

hydra:
  help:
    header: |-
      Erase a participant for good. The survey may be running.

        cidet study erase study=DIR participant=ID
