seed_everything: 3
name: null
checkpoint_steps: 500
wandb: null
plugin: null
protocol: null
tuning: false
model:
  backbone: format_3_more/generator
  lr: 0.005
  head_lr: null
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
    name: steered
    rank: 5
    entry: 0.0
    pooling: first
data:
  train: null
  validation: null
  folds: null
  sheet: null
  validation_sheet: null
  header: null
  encoding: null
  task: generation
  metrics:
  - rougeL
  - rouge1
  - rouge2
  name: samsum
  hub: knkarthick/samsum
  folder: format_3_more/data/samsum
  splits:
  - validation
  text: dialogue
  text_pair: null
  label: summary
  labels: &id001 []
  template: 'Summarize this conversation in one or two sentences.


    {text}


    Summary:'
  text_prefix: ''
  chat_template: null
  label_words: null
  auto_template: 'summarize: {text}'
  auto_decoder_template: 'Summarize this conversation in one or two sentences.


    {text}


    Summary:'
  auto_label_words: null
  auto_benchmark: null
  dialect: null
  dialect_hub: null
  dialect_columns: {}
  max_length: 512
  max_new_tokens: 12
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
  callbacks: null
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
  data.labels: *id001
  model.lr: 0.005
  model.method.entry: 0.0
  data.batching: by_length
  model.prompt_scale: 1.0
  model.head_lr: null
  model.method.pooling: first
  data.template: 'Summarize this conversation in one or two sentences.


    {text}


    Summary:'
  data.label_words: null
  data.max_length: 512
  data.chat_template: null
  model.fit_head: false
  data.text_prefix: ''
  data.selection_rows: 2
