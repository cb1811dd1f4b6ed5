data:
  name: wnli
  hub: nyu-mll/glue:wnli
  text: sentence1
  text_pair: sentence2
  labels: [not_entailment, entailment]
  auto_template: "{text}? <mask>, {text_pair}"
  auto_label_words: ["No", "Yes"]
