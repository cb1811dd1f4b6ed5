format: 4
method: staged
seed_everything: 0
name: null
checkpoint_steps: 500
wandb: null
plugin: null
protocol: null
tuning: false
model:
  backbone: /tmp/format_4/backbone
  lr: 0.01
  head_lr: 0.001
  prompt_scale: 1.0
  weight_decay: 0.0
  warmup: 0.06
  dropout: false
  start_from_head: false
  on_standard_run: false
  init_from: null
  sources: null
  fit_head: true
  head_variance: 3.0
  name_norm: 5.0
  class_weight: null
  int8: false
  activation_checkpointing: false
  quick_scores: false
  num_beams: null
  method:
    name: mvp
    lengths:
    - 1
    - 1
    gamma: 0.01
    beta: 0.1
    normalised: true
    read_only: true
    entry: 0.5
    deep: true
    start: mask
    pooling: mean
    exits:
    - 0.17
    - 0.34
    - 0.5
    - 0.67
    - 0.84
    max_disagreement: 0.1
    separate_heads: false
    gate:
      name: attention
      width: 16
      start_norm: 1.0
data:
  train: /tmp/format_4/reviews.csv
  validation: null
  unlabelled: null
  folds: null
  tasks: null
  task_sampling: 0.5
  sheet: null
  validation_sheet: null
  header: null
  encoding: null
  task: classification
  metrics:
  - accuracy
  - f1_macro
  name: reviews
  hub: null
  folder: null
  splits:
  - validation
  text: text
  text_pair: null
  label: label
  labels:
  - bad
  - good
  template: null
  text_prefix: null
  chat_template: null
  label_words: null
  auto_template: null
  auto_decoder_template: null
  auto_label_words: null
  dialect: null
  dialect_hub: null
  dialect_columns: {}
  max_length: 128
  max_new_tokens: null
  windows: null
  batch_size: 16
  batching: by_length
  micro_batch_size: null
  train_rows: null
  eval_rows: null
  selection_rows: 40
  sample_seed: 0
cache:
  memory_gb: 4.0
  disk_gb: 0.0
optimizer: null
lr_scheduler: null
trainer:
  max_epochs: 2
  gradient_clip_val: 1.0
  log_every_n_steps: 10
  num_sanity_val_steps: 0
  enable_model_summary: false
  accelerator: cpu
  precision: 32-true
  enable_progress_bar: false
