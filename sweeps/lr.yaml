# Section 4.3: rates and epochs, judged on the selection rows. Full fine-tuning and the fast recipe have their own
# rates. The head alone and the prefixes also try higher ones than the paper's, which suit them better.
name: lr
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  budget: {value: paper}
  seed_everything: {values: [0]}
  benchmark: {values: [mnli, qnli, sst2, ag_news, yahoo_answers]}
  tuning: {value: true}
  trainer.max_epochs: {values: [5, 10]}
  case:
    values:
      - {method: mvp, model.lr: 1.0e-4}
      - {method: mvp, model.lr: 5.0e-4}
      - {method: mvp, model.lr: 1.0e-3}
      - {method: mvp, model.lr: 2.0e-3}
      - {method: adapter, model.lr: 1.0e-4}
      - {method: adapter, model.lr: 5.0e-4}
      - {method: adapter, model.lr: 1.0e-3}
      - {method: adapter, model.lr: 2.0e-3}
      - {method: adapter_small, model.lr: 1.0e-4}
      - {method: adapter_small, model.lr: 5.0e-4}
      - {method: adapter_small, model.lr: 1.0e-3}
      - {method: adapter_small, model.lr: 2.0e-3}
      - {method: full, model.lr: 5.0e-6}
      - {method: full, model.lr: 1.0e-5}
      - {method: full, model.lr: 2.0e-5}
      - {method: full, model.lr: 3.0e-5}
      - {method: classifier, model.lr: 1.0e-4}
      - {method: classifier, model.lr: 5.0e-4}
      - {method: classifier, model.lr: 1.0e-3}
      - {method: classifier, model.lr: 2.0e-3}
      - {method: classifier, model.lr: 1.0e-2}
      - {method: classifier, model.lr: 3.0e-2}
      - {method: prefix, model.lr: 1.0e-4}
      - {method: prefix, model.lr: 5.0e-4}
      - {method: prefix, model.lr: 1.0e-3}
      - {method: prefix, model.lr: 2.0e-3}
      - {method: prefix, model.lr: 1.0e-2}
      - {method: prefix, model.lr: 5.0e-2}
      - {method: prefix_small, model.lr: 1.0e-4}
      - {method: prefix_small, model.lr: 5.0e-4}
      - {method: prefix_small, model.lr: 1.0e-3}
      - {method: prefix_small, model.lr: 2.0e-3}
      - {method: prefix_small, model.lr: 1.0e-2}
      - {method: prefix_small, model.lr: 5.0e-2}
      - {method: fast, model.lr: 2.0e-3}
      - {method: fast, model.lr: 5.0e-3}
      - {method: fast, model.lr: 1.0e-2}
      - {method: fast, model.lr: 2.0e-2}
