# The steered recipe: see docs/method.md. Edits of a low rank in all layers learn at one rate in runs of any length.
model:
  lr: 2.0e-3
  head_lr: 1.0e-3
  method:
    name: steered
    rank: 2
    entry: 0.0
    pooling: auto
data:
  template: auto
  label_words: auto
  batch_size: 16
trainer:
  max_epochs: auto
  gradient_clip_val: 1.0
when:
  multi_label: # Label words rank the labels, but give no threshold for each.
    model.fit_head: true
  per_token: # The head has no label words to start from.
    model.head_lr: null
  tasks:
    model.method.edits: 3
  generation:
    model: {lr: 5.0e-3, method: {rank: 5}}
