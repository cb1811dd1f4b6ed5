# A Bayesian search for the fast recipe's rates and prompts. Hyperband stops a trial that trails the others.
name: search
program: mvp
method: bayes
run_cap: 24
metric: {name: selection/accuracy, goal: maximize}
early_terminate: {type: hyperband, min_iter: 1, eta: 3} # An iteration is one scoring of the selection rows.
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  budget: {value: paper}
  seed_everything: {value: 0}
  benchmark: {value: sst2}
  method: {value: fast}
  tuning: {value: true}
  trainer.val_check_interval: {value: 0.25} # Four iterations an epoch, so that even a run of one can stop early.
  model.lr: {distribution: log_uniform_values, min: 1.0e-3, max: 5.0e-2}
  model.head_lr: {distribution: log_uniform_values, min: 1.0e-4, max: 1.0e-2}
  model.method.lengths: {values: [[4, 2], [8, 4], [16, 8]]}
