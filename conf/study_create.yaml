defaults:
  - command
  - _self_
  - dataset: demo
  - channel: none # what everyone listens through, such as phone
  - preprocessor: none # and then through this: learned, with its weights_file
  - simulator: none # what hearing people listen through after that

study: null # a new folder
consent_file: null # required: your consent form, as plain text or Markdown
gdpr_file: null # required: your data protection notice
instructions_file: null # added to the instructions, such as a role to play
title: Listening study
language: English # participants must have it as their main language; the pages are in English

split: eval
trial_kind: real_fake # or same_different
pool_size: null # 660, or as many as the corpus can give; half real, the rest evenly over the attacks
attacks: null # such as [A08,A09,A17,A18,A19]; by default all, and for same_different none
seed: 0
protocol: excerpts # all of one length, without silent edges; or paper, for whole, untrimmed clips
excerpt_s: null # by default as long as the corpus allows, from 1 to 5 s
level_dbfs: -26 # every clip's RMS level, so that loudness tells nothing; null keeps the corpus's
trim_silence: null # true cuts the silent edges of protocol=paper too

trials_per_person: 20 # two attention checks come on top
repeats: # judgements of each stimulus; a group with 0 is turned away
  CI: 2 # implant users
  HP: 3 # people with typical hearing
  HL: 0 # people with hearing loss but no implant
practice_trials: 0 # with feedback, before the trials and on other clips; an even number
practice_for: half # of each group, by lot; or all
close_when_full: false # true turns newcomers away from a group that has its repeats
hold_minutes: 20 # after this long without an answer, a person's clips go to others as well
completion_code: null # to enter on Prolific; both are random by default
screened_out_code: null

hydra:
  help:
    header: |-
      Draw a listening study's clips from a corpus, and fix its design.

        cidet study create study=DIR consent_file=FILE gdpr_file=FILE
