seed_everything: 3
name: null
checkpoint_steps: 1
wandb: null
plugin: null
protocol: null
tuning: false
model:
  backbone: /tmp/format_3/backbone
  lr: 0.002
  head_lr: null
  auto_head_lr: null
  weight_decay: 0.0
  warmup: 0.06
  dropout: false
  start_from_head: false
  on_standard_run: false
  init_from: null
  sources: null
  fit_head: false
  auto_fit_head: null
  head_variance: null
  name_norm: null
  auto_pooling: null
  class_weight: null
  int8: null
  quick_scores: null
  num_beams: null
  method:
    name: mvp
    lengths:
    - 50
    - 25
    gate:
      name: attention
      width: 16
      start_norm: null
    gamma: 0.01
    beta: 0.1
    normalised: false
    read_only: false
    entry: 0.0
    deep: false
    start: tokens
    pooling: first
    exits: null
    max_disagreement: null
data:
  train: null
  validation: null
  folds: null
  sheet: null
  validation_sheet: null
  header: null
  encoding: null
  task: classification
  metrics: &id001
  - accuracy
  name: sst2
  hub: nyu-mll/glue:sst2
  folder: /tmp/format_3/data
  splits:
  - validation
  text: sentence
  text_pair: null
  label: label
  labels:
  - negative
  - positive
  template: null
  text_prefix: ''
  chat_template: null
  label_words: null
  auto_template: '{text} It was <mask>.'
  auto_decoder_template: null
  auto_label_words:
  - terrible
  - great
  auto_benchmark: null
  dialect: null
  dialect_hub: null
  dialect_columns: {}
  max_length: 128
  max_new_tokens: null
  windows: null
  batch_size: 8
  batching: random
  micro_batch_size: null
  train_rows: 24
  eval_rows: null
  selection_rows: 2
  sample_seed: 0
cache:
  memory_gb: 4.0
  disk_gb: null
optimizer: null
lr_scheduler: null
trainer:
  accelerator: cpu
  strategy: auto
  devices: auto
  num_nodes: 1
  precision: 32-true
  logger: null
  callbacks:
  - class_path: tests.probes.Crash
    init_args:
      step: 2
      signal_name: null
      rank: 0
  fast_dev_run: false
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: 10
  enable_checkpointing: null
  enable_progress_bar: false
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
  max_epochs: 2
auto:
  data.max_new_tokens: null
  data.chat_template: null
  data.batching: random
  model.method.pooling: first
  model.fit_head: false
  data.task: classification
  data.metrics: *id001
  data.max_length: 128
  data.text_prefix: ''
  data.selection_rows: 2
