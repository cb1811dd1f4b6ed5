# Each method of Table 3 for 125 steps, at its config's rate, at half and at double. Only the selection rows are scored.
name: rates
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  budget: {value: small}
  seed_everything: {values: [0]}
  benchmark: {values: [mnli, qnli, sst2, ag_news, yahoo_answers]}
  tuning: {value: true}
  trainer.max_steps: {value: 125}
  data.splits: {value: []}
  case:
    values:
      - {method: full, model.lr: 1.0e-5}
      - {method: full, model.lr: 2.0e-5}
      - {method: full, model.lr: 4.0e-5}
      - {method: classifier, model.lr: 5.0e-3}
      - {method: classifier, model.lr: 1.0e-2}
      - {method: classifier, model.lr: 2.0e-2}
      - {method: adapter, model.lr: 1.5e-4}
      - {method: adapter, model.lr: 3.0e-4}
      - {method: adapter, model.lr: 6.0e-4}
      - {method: adapter_small, model.lr: 1.0e-3}
      - {method: adapter_small, model.lr: 2.0e-3}
      - {method: adapter_small, model.lr: 4.0e-3}
      - {method: prefix, model.lr: 2.5e-2}
      - {method: prefix, model.lr: 5.0e-2}
      - {method: prefix, model.lr: 1.0e-1}
      - {method: prefix_small, model.lr: 2.5e-2}
      - {method: prefix_small, model.lr: 5.0e-2}
      - {method: prefix_small, model.lr: 1.0e-1}
      - {method: mvp, model.lr: 1.0e-3}
      - {method: mvp, model.lr: 2.0e-3}
      - {method: mvp, model.lr: 4.0e-3}
      - {method: lora, model.lr: 5.0e-4}
      - {method: lora, model.lr: 1.0e-3}
      - {method: lora, model.lr: 2.0e-3}
      - {method: fitted_head, model.lr: 2.5e-4}
      - {method: fitted_head, model.lr: 5.0e-4}
      - {method: fitted_head, model.lr: 1.0e-3}
      - {method: lora_template, model.lr: 5.0e-4}
      - {method: lora_template, model.lr: 1.0e-3}
      - {method: lora_template, model.lr: 2.0e-3}
      - {method: fast, model.lr: 5.0e-3}
      - {method: fast, model.lr: 1.0e-2}
      - {method: fast, model.lr: 2.0e-2}
      - {method: steered, model.lr: 1.0e-3}
      - {method: steered, model.lr: 2.0e-3}
      - {method: steered, model.lr: 4.0e-3}
