# Table 5: K prompts of lengths 50, 50/2, ... 50/K.
name: k
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  budget: {value: paper}
  seed_everything: {values: [0]}
  benchmark: {values: [mnli, sst2, ag_news]}
  method: {value: mvp}
  model.method.lengths: {values: [[50], [50, 25], [50, 25, 16], [50, 25, 16, 12]]}
