# The paper's recipe on 30,000 rows of SST-2, beside the head alone. The selection rows are scored five times.
name: paper_recipe
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  seed_everything: {values: [0]}
  benchmark: {value: sst2}
  data.batch_size: {value: 16}
  data.train_rows: {value: 30000}
  data.selection_rows: {value: 800}
  trainer.max_epochs: {value: 1}
  trainer.val_check_interval: {value: 375}
  method: {values: [mvp, classifier]}
