# What training in int8 costs in accuracy. Both packs are scored in fp32, as they predict.
name: fast_int8
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  budget: {value: cpu}
  seed_everything: {values: [0, 1, 2]}
  benchmark: {value: mnli}
  method: {value: fast}
  trainer.max_epochs: {value: 3}
  data.splits: {value: [validation_matched]}
  data.eval_rows: {value: 2000}
  model.int8: {values: [false, true]}
