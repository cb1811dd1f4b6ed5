# A small decoder and its instruction-tuned form on a few rows of SAMSum, beside their written prompt.
name: generation_decoders
program: mvp
method: grid
metric: {name: selection/loss, goal: minimize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  seed_everything: {values: [0]}
  benchmark: {value: samsum}
  model.backbone: {values: [HuggingFaceTB/SmolLM2-135M, HuggingFaceTB/SmolLM2-135M-Instruct]}
  data.train_rows: {value: 320}
  data.selection_rows: {value: 8}
  data.eval_rows: {value: 128}
  data.max_new_tokens: {value: 64}
  data.batch_size: {value: 8}
  trainer.max_epochs: {value: 1}
  case:
    values:
      - {method: zero_shot}
      - {method: steered, model.method.rank: 5, model.method.entry: 0.5, model.lr: 5.0e-3}
