defaults:
  - model: small
  - optim: adam
  - _self_

seed: 0
steps: 500
batch_size: 32
data:
  rows: 1000
  classes: 3
  noise: 0.2
