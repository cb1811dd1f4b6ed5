# A head at each of several depths of the frozen encoder, and no prompts. `custom` takes it for classifiers. See docs/method.md.
model:
  lr: 1.0e-3
  fit_head: true
  head_variance: 3
  name_norm: 5
  method:
    name: depths
    pooling: auto
data:
  batch_size: 16
  folds: auto
trainer:
  max_epochs: auto
  gradient_clip_val: 1.0
when:
  classification: # Rows stop at them with --max_disagreement.
    model.method.exits: all
  label_names: # Phrases with the labels' names are unlike any text in their words, which the lower layers keep.
    model.method.depths: [0.5, 1.0]
