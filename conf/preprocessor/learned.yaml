name: learned
weights_file: null # RUN/best.ckpt, whose pre-processor is then frozen; null trains a new one
max_gain_db: 12 # the most by which it turns a band up or down
distortion_weight: 0.1 # the loss for each dB² by which it changes the bands of real speech
level_weight: 0.1 # the loss for each dB² by which it changes any clip's level
learning_rate: 1.0e-3
