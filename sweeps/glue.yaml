# All of GLUE, with fine-tuning, adapters, written prompts and virtual prompts side by side.
name: glue
program: mvp
method: grid
metric: {name: selection/loss, goal: minimize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  budget: {value: paper}
  seed_everything: {values: [0]}
  benchmark: {values: [cola, sst2, mrpc, stsb, qqp, mnli, qnli, rte, wnli]}
  method: {values: [full, classifier, adapter, lora, zero_shot, mvp, fast]}
