# The fast recipe. Each option also works without the others: see docs/method.md.
model:
  lr: 1.0e-2
  head_lr: 1.0e-3
  method:
    name: mvp
    lengths: [4, 2]
    normalised: true
    read_only: true
    entry: 0.5
    deep: true
    start: mask
data:
  template: auto
  label_words: auto
  batch_size: 16
trainer:
  max_epochs: 3
  gradient_clip_val: 1.0
