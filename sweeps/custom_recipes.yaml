# The two recipes that `custom` chooses between, on its backbone and with no template. Only held-out rows are scored.
name: custom_recipes
program: mvp
method: grid
metric: {name: selection/loss, goal: minimize}
command: ["${env}", mvp, fit, --config, custom, --config, "${args_json_file}"]
parameters:
  seed_everything: {values: [0]}
  data.template: {value: null}
  data.label_words: {value: null}
  data.splits: {value: []}
  model.int8: {value: true}
  method: {values: [fast, steered]}
  case:
    values:
      - {benchmark: squad, data.train_rows: 800, data.selection_rows: 150, trainer.max_epochs: 1}
      - {benchmark: stsb, data.train_rows: 250, data.selection_rows: 400}
      - {benchmark: mnli, data.train_rows: 250, data.selection_rows: 400}
      - {benchmark: mnli, data.train_rows: 2000, data.selection_rows: 800}
      - {benchmark: wnut_17, data.train_rows: 2000, data.selection_rows: 800}
      - {benchmark: sst2, data.train_rows: 8000, data.selection_rows: 1500}
