name: three_methods
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  seed_everything: {values: [3]}
  benchmark: {value: sst2}
  method: {values: [mvp, lora, classifier]}
  model.backbone: {value: format_1/backbone}
  data.folder: {value: format_1/data}
  data.train_rows: {value: 24}
  data.batch_size: {value: 8}
  trainer.max_epochs: {value: 2}
  trainer.accelerator: {value: cpu}
  trainer.precision: {value: 32-true}
