hidden: [32, 32]
classes: ${data.classes}
dropout: 0.1
