name: forgery
spliced_share: 0.33 # of the real clips, which then count as fakes
refiltered_share: 0.17
excerpt_s: 1.4 # every clip is cut to this, at a random place
max_speed_change: 0.15 # either way, on a log scale
colour_db: 3 # the standard deviation of a random equaliser's gains
