# The evidence for the recipes' defaults, as docs/results.md gives it. Only the selection rows are scored.
name: defaults
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  budget: {value: cpu}
  seed_everything: {values: [0]}
  data.selection_rows: {value: 1500}
  data.splits: {value: []}
  case: # Write 0, not 0.0: W&B would issue a case that holds a whole float for ever.
    values:
      - &paper
        benchmark: sst2
        model.backbone: distilbert/distilroberta-base
        model.method.lengths: [20, 10]
        model.int8: true
        data.train_rows: 4000
      - {<<: *paper, model.prompt_scale: 1}
      - {<<: *paper, model.prompt_scale: 30}
      - {<<: *paper, model.method.beta: 0}

      - &fast {benchmark: sst2, method: fast, model.method.lengths: [4, 2], model.fit_head: true}
      - {<<: *fast, model.fit_head: false}
      - {<<: *fast, benchmark: ag_news}
      - {<<: *fast, benchmark: ag_news, model.fit_head: false}
      - &pairs {<<: *fast, benchmark: mnli, model.fit_head: false, data.train_rows: 4000, trainer.max_epochs: 2}
      - {<<: *pairs, model.fit_head: true}
      - {<<: *pairs, model.method.start: tokens}
      - {<<: *pairs, model.method.entry: 0.25}
      - {<<: *pairs, data.template: "{premise} <mask>, {hypothesis}"}
      - {<<: *fast, benchmark: mnli, trainer.max_epochs: 3}
      - {<<: *fast, benchmark: mnli, trainer.max_epochs: 3, model.method.lengths: [1, 1]}

      - &steered
        benchmark: mnli
        method: steered
        model.method.rank: 2
        model.method.entry: 0
        model.lr: 2.0e-3
        model.int8: true
      - {<<: *steered, model.method.rank: 3, model.method.entry: 0.25}
      - {<<: *steered, model.method.rank: 5, model.method.entry: 0.5}
