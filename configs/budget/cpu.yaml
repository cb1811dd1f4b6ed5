protocol: cpu
data:
  batch_size: 16
  train_rows: 2000
  eval_rows: 1000
trainer:
  max_epochs: 1
