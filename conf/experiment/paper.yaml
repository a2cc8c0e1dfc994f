# @package _global_
# The grid of Pasternak et al., "Characterizing the Impact of Audio Deepfakes in the Presence of
# Cochlear Implant", with three seeds and with every model scored under every simulator.
defaults:
  - override /dataset: asvspoof2019

output_dir: outputs/paper-${dataset.name}
report: true
test_simulators: [none, level_matched, gmt, mvc]
test_datasets: {asvspoof2021_la: auto, asvspoof2021_df: auto}

trainer:
  fixed_carrier: true # the paper simulated each file once

deviations:
  - The paper trains each model once; these are means over seeds.
  - The paper names no ASVspoof 2021 track, so both LA and DF are scored, on their eval phase.
  - Checkpoints and thresholds are chosen by dev EER, and dev is never trained on.
  - The paper gives only MVC's bands and carrier; its filters and envelopes are cidet's choice.
  - GMT uses the toolbox's tone carriers, though the paper's text calls it a noise vocoder.
  - FastAudio uses Gaussian filters and no augmentation; the paper names neither.
  - BTS-E's segmenter is fitted without span labels, so its breath class means middle energy.
  - VTR aligns phones with pocketsphinx, fits with exact gradients and takes its EERs' ranges from train.
  - Scoring crops are fixed, and training drops each epoch's last partial batch.

hydra:
  sweeper:
    params:
      detector: air,fastaudio,btse,vtr
      simulator: none,gmt,mvc
      seed: 0,1,2
