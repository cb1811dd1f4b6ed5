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
  trainer.max_epochs: {value: 1}
  case:
    values:
      - benchmark: mnli
        data.splits: [validation_matched]
        method: steered
        model.lr: 2.0e-3
        model.method.entry: 0.5
        model.method.rank: 5
      - benchmark: mnli
        data.splits: [validation_matched]
        method: steered
        model.lr: 2.0e-3
        model.method.entry: 0.25
        model.method.rank: 3
        model.int8: true
      - benchmark: mnli
        data.splits: [validation_matched]
        method: steered
        model.lr: 2.0e-3
        model.method.entry: 0
        model.method.rank: 2
        model.int8: true
      - {benchmark: mnli, data.splits: [validation_matched], method: lora}
      - benchmark: sst2
        method: steered
        model.lr: 2.0e-3
        model.method.entry: 0.25
        model.method.rank: 3
        model.int8: true
