# From 256 rows of RTE: alone, from an MNLI pack, and with sources. All seeds share the three sources.
name: transfer
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  seed_everything: {values: [0, 1, 2]}
  method: {value: fast}
  model.quick_scores: {value: true}
  case:
    values:
      - {benchmark: mnli, seed_everything: 0, data.train_rows: 8000, data.selection_rows: 300, data.splits: [], trainer.max_epochs: 2}
      - {benchmark: sst2, seed_everything: 0, data.train_rows: 1000, data.splits: [], trainer.max_epochs: 1}
      - {benchmark: ag_news, seed_everything: 0, data.train_rows: 1000, data.splits: [], trainer.max_epochs: 1}
      - {benchmark: rte, data.train_rows: 256}
      - {benchmark: rte, data.train_rows: 256, model.init_from: "run:mnli"}
      - {benchmark: rte, data.train_rows: 256, model.sources: ["run:mnli"]}
      - {benchmark: rte, data.train_rows: 256, model.sources: ["run:mnli", "run:sst2", "run:ag_news"]}
      - {benchmark: rte, data.train_rows: 256, model.sources: ["run:sst2", "run:ag_news"]}
