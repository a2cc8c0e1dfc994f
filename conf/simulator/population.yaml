# gmt with a fitting drawn for each clip. Each range is [lowest, highest], or one fixed number.
name: population
channels: [4, 15]
spread: [0.5, 2] # even on a log scale
insertion_shift_mm: [0, 3]
threshold_ua: 50
comfort_ua: 500
input_range_db: 60
presentation_db_spl: null
carrier: tone
