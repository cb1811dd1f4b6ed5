# Checks the plumbing. The backbone has random weights, so the scores mean nothing.
protocol: smoke
model:
  backbone: tiny
data:
  batch_size: 16
  train_rows: 32
  eval_rows: 32
  max_length: 64
cache:
  disk_gb: 0
trainer:
  max_epochs: 1
