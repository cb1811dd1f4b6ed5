# Four tasks alone, together with a gate for each, and together on one edit with as many weights. See docs/results.md.
name: many_tasks
program: mvp
method: grid
metric: {name: train/loss, goal: minimize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  seed_everything: {values: [0, 1, 2]}
  method: {value: steered}
  model.int8: {value: true}
  model.quick_scores: {value: true}
  trainer.precision: {value: bf16-mixed}
  data.eval_rows: {value: 1000}
  data.selection_rows: {value: null}
  case:
    values:
      - &together
        trainer.max_epochs: 1
        data.train_rows: 256
        data.tasks: {mnli: {data.train_rows: 2000, data.splits: [validation_matched]}, rte: rte, mrpc: mrpc, stsb: stsb}
      - {<<: *together, model.method.edits: 1, model.method.rank: 7}
      - {benchmark: mnli, data.train_rows: 2000, data.splits: [validation_matched], trainer.max_epochs: 1}
      - {benchmark: rte, data.train_rows: 256}
      - {benchmark: mrpc, data.train_rows: 256}
      - {benchmark: stsb, data.train_rows: 256}
