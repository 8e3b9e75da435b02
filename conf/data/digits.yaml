# The 1,797 UCI handwritten digits, 8x8 pixels.
name: digits
train_fraction: 0.8
label_noise: 0.0
seed: 0
test_fraction: 0.0
folds: null
