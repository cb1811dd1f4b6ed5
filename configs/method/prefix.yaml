model:
  method: prefix
  lr: 5.0e-2
  head_lr: 2.0e-3
trainer:
  gradient_clip_val: 1.0
when:
  per_token:
    model.head_lr: null
