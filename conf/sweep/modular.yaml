# Addition modulo 97 with a ReLU network, which generalises only under strong weight decay.
data: modular
data.train_fraction: 0.5
model.hidden: [1000]
loss: cross_entropy
batch_size: 512
steps: 600
lr: [0.01, 0.1]
weight_decay: [1e-4, 1]
