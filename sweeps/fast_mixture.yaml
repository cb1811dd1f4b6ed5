# Does the mixture help the fast recipe? Scored on selection rows, which are cached, and which one epoch leaves unused.
name: fast_mixture
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  budget: {value: cpu}
  seed_everything: {values: [0, 1, 2]}
  benchmark: {values: [mnli, sst2, ag_news]}
  method: {value: fast}
  model.fit_head: {value: false}
  data.selection_rows: {value: 1500}
  data.splits: {value: []}
  case: # Write 0, not 0.0: W&B would issue a case that holds a whole float for ever.
    values:
      - {model.method.lengths: [6]}
      - {model.method.lengths: [3, 3]}
      - {model.method.lengths: [4, 2]}
      - {model.method.lengths: [4, 2], model.method.gamma: 0}
      - {model.method.lengths: [4, 2], model.method.beta: 0}
      - {model.method.lengths: [4, 2], model.method.gate: average}
