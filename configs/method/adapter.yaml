model:
  method: adapter
  lr: 3.0e-4
  dropout: true
trainer:
  gradient_clip_val: 1.0
