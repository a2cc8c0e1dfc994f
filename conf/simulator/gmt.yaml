name: gmt
threshold_ua: 50 # one level, or a list of 16 from the apex
comfort_ua: 500
input_range_db: 60
channels: 15 # fewer switch electrodes off and merge their bands
spread: 1 # as a multiple of the toolbox's
insertion_shift_mm: 0 # towards the base: a shallower insertion
presentation_db_spl: null # null takes the waveform as it is
carrier: tone # or noise
