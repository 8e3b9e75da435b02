# 64 small MLPs on the handwritten digits.
lr: logspace(1e-4, 1e-1, 4)
weight_decay: [0, 1e-3, 1e-2, 0.1]
seed: range(4)
steps: 1000
