# Every method with the same template, label words, rows, batch size and epochs, at its config's rate, at half and at
# double. The report shows each at the rate that did best on the selection rows.
name: comparison
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
# Three epochs, unless the budget sets them.
command: ["${env}", mvp, fit, --config, '{"trainer.max_epochs": 3}', --config, "${args_json_file}"]
parameters:
  budget: {value: paper}
  seed_everything: {values: [0]}
  benchmark: {values: [mnli, qnli, sst2, ag_news, yahoo_answers]}
  tuning: {value: true}
  data.template: {value: auto}
  data.label_words: {value: auto}
  data.batch_size: {value: 16}
  cache.disk_gb: {value: 0} # Or a run's time would depend on the runs before it.
  case:
    values:
      - {method: mvp, model.lr: 1.0e-3}
      - {method: mvp, model.lr: 2.0e-3}
      - {method: mvp, model.lr: 4.0e-3}
      - {method: fast, model.lr: 5.0e-3}
      - {method: fast, model.lr: 1.0e-2}
      - {method: fast, model.lr: 2.0e-2}
      - {method: steered, model.lr: 1.0e-3}
      - {method: steered, model.lr: 2.0e-3}
      - {method: steered, model.lr: 4.0e-3}
      - {method: lora, model.lr: 5.0e-4}
      - {method: lora, model.lr: 1.0e-3}
      - {method: lora, model.lr: 2.0e-3}
      - {method: full, model.lr: 1.0e-5}
      - {method: full, model.lr: 2.0e-5}
      - {method: full, model.lr: 4.0e-5}
      - {method: prefix, model.lr: 2.5e-2}
      - {method: prefix, model.lr: 5.0e-2}
      - {method: prefix, model.lr: 1.0e-1}
      - {method: fitted_head, model.lr: 2.5e-4}
      - {method: fitted_head, model.lr: 5.0e-4}
      - {method: fitted_head, model.lr: 1.0e-3}
