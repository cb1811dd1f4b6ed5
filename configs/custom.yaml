# Your own file: mvp fit --config custom --data.train FILE. docs/your-data.md gives the measurements behind these.
model:
  method: fast
  backbone: auto # all-mpnet-base-v2 for English, and otherwise a multilingual encoder.
  fit_head: true
  head_variance: 3
  name_norm: 5
data:
  # The bare text, at the default length, whatever the task: that is what lets packs share a pass over it.
  template: null
  label_words: null
  batch_size: 16
  refit: auto
trainer:
  max_epochs: auto
when:
  classification:
    model.method: depths
  template: # Only prompts fill in a mask.
    model.method: fast
  tasks: # Tasks share prompts or edits.
    model.method: fast
  pairs: # Prompts learn little of how two texts relate.
    model.method: steered
  generation:
    model.method: steered
  no_family: # Read-only prompts need a family.
    model.method: steered
  init_from:
    model: {method: auto, fit_head: auto}
  per_token:
    model.fit_head: false
