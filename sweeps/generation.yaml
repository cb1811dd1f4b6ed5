# t5-small for one epoch on every row, with the same template for all. The rates were chosen on selection rows.
# The figures are in docs/results.md, and the runs in results/generation.jsonl.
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
      - {method: steered}
      - {method: lora, model.lr: 5.0e-3, model.dropout: false}
