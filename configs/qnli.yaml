data:
  name: qnli
  hub: nyu-mll/glue:qnli
  text: question
  text_pair: sentence
  labels: [entailment, not_entailment]
  auto_template: "{question} <mask>, {sentence}"
  auto_label_words: ["Yes", "No"]
