# Table 3's seven rows, the other reading of its Prefix rows (single prompts), and LoRA. Then the rows with a template:
# a written prompt, the head alone, LoRA, and the fast and steered recipes.
name: table3
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  budget: {value: paper}
  seed_everything: {values: [0]}
  benchmark: {values: [mnli, qnli, sst2, ag_news, yahoo_answers]}
  method:
    values: [
      full, classifier, adapter, adapter_small, prefix, prefix_small, mvp, single_100, single_50, lora,
      zero_shot, fitted_head, lora_template, fast, steered,
    ]
