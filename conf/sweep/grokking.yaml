# Grokking of addition modulo 97 with a quadratic network, with the settings of Doshi, Das, He and
# Gromov (ICLR 2024). They report 100% test accuracy from step 44.
data: modular
data.train_fraction: 0.5
model:
  name: mlp
  hidden: [500]
  activation: square
  bias: false
  init_std: 0.05
loss: mse
optimizer: adamw
optimizer.b2: 0.98
lr: 0.01
weight_decay: 5
batch_size: full
steps: 100
eval_every: 1
seed: [0, 1]
target:
  metric: val_accuracy
  value: 1.0
