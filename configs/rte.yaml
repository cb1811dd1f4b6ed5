data:
  name: rte
  hub: nyu-mll/glue:rte
  text: sentence1
  text_pair: sentence2
  labels: [entailment, not_entailment]
  auto_template: "{text}? <mask>, {text_pair}"
  auto_label_words: ["Yes", "No"]
