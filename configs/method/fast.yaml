# The fast recipe. Each option also works without the others: see docs/method.md.
model:
  lr: 1.0e-2
  head_lr: 1.0e-3
  fit_head: true
  method:
    name: mvp
    lengths: [1, 1] # A read-only token does as well as several.
    normalised: true
    read_only: true
    entry: 0.5
    deep: true
    start: mask
    pooling: auto
data:
  template: auto
  label_words: auto
  batch_size: 16
trainer:
  max_epochs: auto
  gradient_clip_val: 1.0
when:
  init_from:
    model.fit_head: auto
  per_token: # The text must attend to the prompts, and the head has no label words to start from.
    model: {head_lr: null, fit_head: false, method: {lengths: [4, 2], read_only: false}}
  generation: # Each further prompt would cost a whole pass for every new token.
    model.method.lengths: [16]
