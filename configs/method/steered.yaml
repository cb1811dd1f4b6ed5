# The steered recipe: see docs/method.md.
model:
  lr: auto
  head_lr: auto
  auto_head_lr: 1.0e-3
  method:
    name: steered
    entry: auto
    pooling: auto
data:
  template: auto
  label_words: auto
  batch_size: 16
auto_epochs: 3
trainer:
  max_epochs: auto
  gradient_clip_val: 1.0
