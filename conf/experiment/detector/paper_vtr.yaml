# @package _global_
# 2,300 clips of ASVspoof 2019, with 80 to 100 of each attack, as in the paper.
sample:
  train: {bonafide: 400, per_attack: 50}
  dev: {bonafide: 100, per_attack: 50}
  eval: {bonafide: 160, per_attack: 80}
detector:
  also_ranges_from: scored_clips # figure 6 both ways
test_datasets: {asvspoof2021_la: null, asvspoof2021_df: null}
