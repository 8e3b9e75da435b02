# Addition modulo p.
name: modular
p: 97
tokens: false  # true gives token ids, for the transformer
train_fraction: 0.8
label_noise: 0.0
seed: 0
test_fraction: 0.0
folds: null
