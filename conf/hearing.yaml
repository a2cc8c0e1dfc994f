defaults:
  - command
  - _self_
  - channel: none
  - preprocessor: none
  - simulator: ace
  - trainer: default

tests: [ripple, pitch, modulation, quiet, channels, noise] # the last three use the recogniser
recogniser: openai/whisper-small # a Whisper model on the Hugging Face hub, or its folder
sentences_file: null # your own: a table with the columns path and text
language: en # of those sentences
level_dbfs: -20 # the test sounds' RMS level; a simulator's presentation_db_spl overrides it
seed: 0
overwrite: false

hydra:
  help:
    header: |-
      Give a simulator the clinic's hearing tests, and show its results beside real users'.

        cidet hearing simulator=ace output_dir=OUT
