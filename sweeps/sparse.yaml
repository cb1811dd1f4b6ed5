# One prompt for each row, beside the paper's recipe with the same lengths and a single prompt. See docs/results.md.
name: sparse
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  seed_everything: {values: [0, 1, 2]}
  benchmark: {value: sst2}
  method: {values: [sparse, mvp, single_50]}
  model.backbone: {value: sentence-transformers/all-MiniLM-L6-v2}
  data.train_rows: {value: 2000}
  data.batch_size: {value: 16}
  trainer.max_epochs: {value: 2}
