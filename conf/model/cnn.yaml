# Convolutions with pooling, then one dense layer.
name: cnn
channels: [8, 16]
kernel: 3
activation: relu
dropout: 0.0
norm: null  # or batch, layer
