# @package _global_
detector:
  name: vtr
  architecture: vtr
  rule: either # or max, min, ideal
  align_on: original # the clip before the simulator; or heard
  also_ranges_from: null # scored_clips adds the four tests by the paper's procedure; no score changes
  alignment_folder: null # TextGrids, or .phn and .wrd files; null uses pocketsphinx
  cache_folder: null # null is cidet/vtr in the user's cache folder
  use_cache: true
