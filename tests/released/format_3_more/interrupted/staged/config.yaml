seed_everything: 3
name: null
checkpoint_steps: 1
wandb: null
plugin: null
protocol: null
tuning: false
model:
  backbone: format_1/backbone
  lr: 0.01
  head_lr: 0.001
  auto_head_lr: null
  prompt_scale: 1.0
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
    - 1
    - 1
    gate:
      name: attention
      width: 16
      start_norm: null
    gamma: 0.01
    beta: 0.1
    normalised: true
    read_only: true
    entry: 0.5
    deep: true
    start: mask
    pooling: first
    exits:
    - 0.17
    - 0.34
    - 0.5
    - 0.67
    - 0.84
    max_disagreement: 0.01
data:
  train: null
  validation: null
  folds: null
  sheet: null
  validation_sheet: null
  header: null
  encoding: null
  task: classification
  metrics: &id002
  - accuracy
  name: sst2
  hub: nyu-mll/glue:sst2
  folder: format_1/data
  splits:
  - validation
  text: sentence
  text_pair: null
  label: label
  labels:
  - negative
  - positive
  template: '{text} It was <mask>.'
  text_prefix: ''
  chat_template: null
  label_words: &id001
  - terrible
  - great
  auto_template: '{text} It was <mask>.'
  auto_decoder_template: null
  auto_label_words: *id001
  auto_benchmark: null
  dialect: null
  dialect_hub: null
  dialect_columns: {}
  max_length: 128
  max_new_tokens: null
  windows: null
  batch_size: 8
  batching: by_length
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
  gradient_clip_val: 1.0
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
  data.label: label
  data.max_new_tokens: null
  data.chat_template: null
  model.method.lengths:
  - 1
  - 1
  model.method.read_only: true
  data.batching: by_length
  model.prompt_scale: 1.0
  model.head_lr: 0.001
  model.method.pooling: first
  data.template: '{text} It was <mask>.'
  data.label_words: *id001
  model.fit_head: false
  data.task: classification
  data.metrics: *id002
  data.max_length: 128
  data.text_prefix: ''
  data.selection_rows: 2
