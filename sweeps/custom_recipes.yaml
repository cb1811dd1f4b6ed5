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
  case:
    values:
      - {benchmark: mnli, method: fast, data.train_rows: 250, data.selection_rows: 400}
      - {benchmark: mnli, <<: &steered {method: steered, model.method.rank: 5, model.method.entry: 0.5, model.lr: 5.0e-3}, data.train_rows: 250, data.selection_rows: 400}
      - {benchmark: mnli, method: fast, data.train_rows: 2000, data.selection_rows: 800}
      - {benchmark: mnli, <<: *steered, data.train_rows: 2000, data.selection_rows: 800}
      - {benchmark: stsb, method: fast, data.train_rows: 250, data.selection_rows: 400}
      - {benchmark: stsb, <<: *steered, data.train_rows: 250, data.selection_rows: 400}
      - {benchmark: squad, method: fast, data.train_rows: 800, data.selection_rows: 150, trainer.max_epochs: 1}
      - {benchmark: squad, <<: *steered, data.train_rows: 800, data.selection_rows: 150, trainer.max_epochs: 1}
      - {benchmark: wnut_17, method: fast, data.train_rows: 2000, data.selection_rows: 800}
      - {benchmark: wnut_17, <<: *steered, data.train_rows: 2000, data.selection_rows: 800, model.lr: 2.0e-3}
      - {benchmark: sst2, method: fast, data.train_rows: 8000, data.selection_rows: 1500}
      - {benchmark: sst2, <<: *steered, data.train_rows: 8000, data.selection_rows: 1500, model.lr: 2.0e-3}
