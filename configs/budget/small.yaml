# The budget of docs/results.md: 625 steps, which a CPU server can afford for every method.
protocol: small
data:
  batch_size: 16
  train_rows: 10000
  eval_rows: 2000
trainer:
  max_epochs: 1
