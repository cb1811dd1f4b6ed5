# The fast recipe's template on QNLI. Only the selection rows judge it.
name: fast_templates
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  budget: {value: cpu}
  seed_everything: {values: [0]}
  benchmark: {value: qnli}
  method: {value: fast}
  data.selection_rows: {value: 1000}
  data.eval_rows: {value: 1}
  data.template:
    values:
      - "{question} <mask>, {sentence}"
      - "Question: {question} Answer: <mask>, {sentence}"
      - "{sentence} Question: {question} Answer: <mask>."
      - "{sentence}? <mask>, {question}"
