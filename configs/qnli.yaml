data:
  name: qnli
  hub: nyu-mll/glue:qnli
  text: question
  text_pair: sentence
  labels: [entailment, not_entailment]
  auto_template: "{sentence}? <mask>, {question}"
  auto_label_words: ["Yes", "No"]
