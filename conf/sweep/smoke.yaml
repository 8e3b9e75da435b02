# Four members in a few seconds, to check an installation.
lr: [1e-3, 1e-2]
seed: [0, 1]
steps: 100
