# The first row of Table 6, which Table 3 shares.
name: table6_full
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  budget: {value: paper}
  seed_everything: {values: [0]}
  benchmark: {values: [mnli, qnli, sst2, ag_news, yahoo_answers]}
  method: {value: full}
