# Where the paper is silent: each choice changed alone, and then with the best scale. The backbone is
# small, and only the selection rows judge. Run it in the project's folder, where benchmarks/read_outs.py is.
name: silent_choices
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  seed_everything: {values: [0]}
  benchmark: {value: sst2}
  model.backbone: {value: distilbert/distilroberta-base}
  data.batch_size: {value: 16}
  data.train_rows: {value: 4000}
  data.selection_rows: {value: 1500}
  data.splits: {value: []}
  trainer.max_epochs: {value: 1}
  case:
    values:
      - {model.method.lengths: [20, 10], model.prompt_scale: 1}
      - {model.method.lengths: [20, 10], model.prompt_scale: 1, model.head_lr: 1.0e-2}
      - {model.method.lengths: [20, 10], model.prompt_scale: 1, model.method.start: gaussian}
      - {model.method.lengths: [20, 10], model.prompt_scale: 1, model.method.normalised: true, data.batching: random}
      - {model.method: benchmarks.read_outs.PromptAlone, model.method.lengths: [20, 10], model.prompt_scale: 1}
      - {model.method: benchmarks.read_outs.FirstTokenAlone, model.method.lengths: [20, 10], model.prompt_scale: 1}
      - {model.method.lengths: [20, 10], model.prompt_scale: 10}
      - {model.method.lengths: [20, 10], model.prompt_scale: 10, model.head_lr: 1.0e-2}
      - {model.method.lengths: [20, 10], model.prompt_scale: 10, model.method.start: gaussian}
      - {model.method.lengths: [20, 10], model.prompt_scale: 10, model.method.beta: 0}
      - {model.method.lengths: [20, 10], model.prompt_scale: 30}
      - {method: classifier}
