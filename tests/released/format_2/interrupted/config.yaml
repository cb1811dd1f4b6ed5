seed_everything: 0
name: null
checkpoint_steps: 1
wandb: null
plugin: null
protocol: null
tuning: false
model:
  backbone: /tmp/format_2/backbone
  lr: 0.01
  head_lr: 0.001
  weight_decay: 0.0
  warmup: 0.06
  dropout: false
  start_from_head: false
  on_standard_run: false
  fit_head: true
  method:
    lengths:
    - 4
    - 2
    gamma: 0.01
    beta: 0.1
    normalised: true
    read_only: true
    entry: 0.5
    deep: true
    start: mask
    pooling: mean
    name: mvp
    gate:
      width: 16
      name: attention
data:
  train: /tmp/format_2/reviews.csv
  validation: null
  sheet: null
  validation_sheet: null
  header: null
  task: classification
  metrics:
  - accuracy
  - f1_macro
  name: reviews
  hub: null
  folder: null
  splits:
  - validation
  text: review
  text_pair: null
  label: mood
  labels:
  - bad
  - good
  template: null
  label_words: null
  auto_template: null
  auto_label_words: null
  dialect: null
  dialect_hub: null
  dialect_columns: {}
  max_length: null
  batch_size: 8
  micro_batch_size: null
  train_rows: null
  eval_rows: null
  selection_rows: null
  sample_seed: 0
cache:
  memory_gb: 4.0
  disk_gb: 0.0
trainer:
  accelerator: auto
  strategy: auto
  devices: auto
  num_nodes: 1
  precision: 32-true
  logger: null
  callbacks:
  - class_path: tests.probes.Crash
    init_args:
      step: 1
      signal_name: null
      rank: 0
  fast_dev_run: false
  max_epochs: 1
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
