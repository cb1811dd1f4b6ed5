# The fast recipe on every row of the five benchmarks. SST-2 is large and easy, so it gets one epoch of the usual three,
# and no fitted head, which gains little there.
name: fast_whole
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  seed_everything: {values: [0]}
  method: {value: fast}
  model.method.lengths: {value: [4, 2]}
  case:
    values:
      - {benchmark: sst2, trainer.max_epochs: 1, model.fit_head: false}
      - {benchmark: mnli}
      - {benchmark: qnli}
      - {benchmark: ag_news}
      - {benchmark: yahoo_answers}
