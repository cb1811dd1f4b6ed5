# t5-small for one epoch on every row, with the same template for all. The rates were chosen on selection rows. See docs/tasks.md.
name: generation
program: mvp
method: grid
metric: {name: selection/loss, goal: minimize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  seed_everything: {values: [0]}
  benchmark: {values: [samsum, multi30k]}
  data.batch_size: {value: 16}
  data.selection_rows: {value: 50}
  trainer.max_epochs: {value: 1}
  cache.disk_gb: {value: 0}
  case:
    values:
      - {method: zero_shot}
      - {method: steered, model.method.rank: 5, model.method.entry: 0, model.lr: 5.0e-3}
      - {method: steered, model.method.rank: 5, model.method.entry: 0.5, model.lr: 5.0e-3}
      - {method: fast, model.lr: 5.0e-2}
      - {method: lora, model.lr: 5.0e-3, model.dropout: false}
