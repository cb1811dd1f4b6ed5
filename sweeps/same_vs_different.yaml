# Table 6.
name: same_vs_different
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  budget: {value: paper}
  seed_everything: {values: [0]}
  benchmark: {values: [mnli, qnli, sst2, ag_news, yahoo_answers]}
  method: {value: mvp}
  model.method.lengths: {values: [[100], [50, 50], [50, 25]]}
