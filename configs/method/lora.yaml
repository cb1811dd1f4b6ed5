model:
  method: lora
  lr: 1.0e-3
  dropout: true
trainer:
  gradient_clip_val: 1.0
