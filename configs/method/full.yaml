model:
  method: full
  lr: 2.0e-5
  weight_decay: 0.1
  dropout: true
trainer:
  gradient_clip_val: 1.0
