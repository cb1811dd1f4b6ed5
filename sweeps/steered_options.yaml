# The best use of 0.05% of the backbone's weights, and LoRA's rate. Only the selection rows judge them.
# Run it in the project's folder, where benchmarks/steering.py is.
name: steered_options
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  budget: {value: cpu}
  seed_everything: {values: [0]}
  benchmark: {value: mnli}
  data.template: {value: auto}
  data.label_words: {value: auto}
  data.selection_rows: {value: 1500}
  data.splits: {value: []}
  case:
    values:
      - {method: steered, model.method.rank: 5, model.method.entry: 0.5, model.lr: 2.0e-3}
      - {method: steered, model.method.rank: 5, model.method.entry: 0.5, model.lr: 5.0e-3}
      - {method: steered, model.method.rank: 5, model.method.entry: 0.5, model.lr: 1.0e-2}
      - {method: steered, model.method.rank: 3, model.method.entry: 0.25, model.lr: 2.0e-3}
      - {method: steered, model.method.rank: 3, model.method.entry: 0.25, model.lr: 5.0e-3}
      - {method: steered, model.method.rank: 2, model.method.entry: 0, model.lr: 2.0e-3}
      - {method: steered, model.method: benchmarks.steering.GatedEdits, model.lr: 5.0e-3}
      - {method: steered, model.method: benchmarks.steering.PromptsOnTop, model.lr: 5.0e-3}
      - {method: lora, model.lr: 5.0e-4}
      - {method: lora, model.lr: 1.0e-3}
