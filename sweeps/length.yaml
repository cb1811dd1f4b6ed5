# Figure 2: one prompt, of each length.
name: length
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  budget: {value: paper}
  seed_everything: {values: [0]}
  benchmark: {values: [mnli, qnli, sst2, ag_news, yahoo_answers]}
  method: {value: mvp}
  model.method.lengths: {values: [[5], [10], [50], [100], [120]]}
