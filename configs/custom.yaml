# Your own file: mvp fit --config custom --data.train FILE. docs/your-data.md gives the measurements behind these.
model:
  method: auto # method/fast, or method/steered where that does better.
  backbone: sentence-transformers/all-mpnet-base-v2
  auto_fit_head: true
  head_variance: 3
  name_norm: 5
  auto_pooling: mean
data:
  # The bare text, at the default length, whatever the task: that is what lets packs share a pass over it.
  template: null
  label_words: null
