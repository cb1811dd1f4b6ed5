# The steered recipe on every row, beside LoRA with the same template, rows and epochs.
name: steered_whole
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  seed_everything: {values: [0]}
  data.template: {value: auto}
  data.label_words: {value: auto}
  data.batch_size: {value: 16}
  data.selection_rows: {value: 500}
  case:
    values:
      - {benchmark: mnli, data.splits: [validation_matched], trainer.max_epochs: 1, method: steered, model.lr: 2.0e-3}
      - {benchmark: mnli, data.splits: [validation_matched], trainer.max_epochs: 1, method: lora}
      - {benchmark: mnli, data.splits: [validation_matched], trainer.max_epochs: 2, method: steered, model.lr: 2.0e-3}
      - {benchmark: mnli, data.splits: [validation_matched], trainer.max_epochs: 2, method: lora}
      - {benchmark: sst2, trainer.max_epochs: 1, method: steered, model.lr: 2.0e-3}
