defaults:
  - command
  - _self_
  - channel: none
  - preprocessor: none
  - simulator: ace
  - trainer: default

audio: null # a file, or a folder whose tree is mirrored in output_dir
# The level to which each recording's speech is set, instead of the simulator's own 65 dB SPL; null
# plays it as it is. auto is -16 for an implant that has no level of its own, such as gmt.
speech_level_dbfs: auto
plot: false # draw the electrodogram between the two spectrograms
plot_start_s: 0
plot_duration_s: 10
overwrite: false # replace earlier output; input files are never overwritten

hydra:
  help:
    header: |-
      Write what an implant user would hear, as 16 kHz WAV files.

        cidet simulate audio=FILE_OR_FOLDER output_dir=OUT plot=true
