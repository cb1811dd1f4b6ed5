data:
  name: mrpc
  hub: nyu-mll/glue:mrpc
  text: sentence1
  text_pair: sentence2
  labels: [not_equivalent, equivalent]
  metrics: [f1, accuracy]
  auto_template: "{text} <mask>, {text_pair}"
  auto_label_words: ["No", "Yes"]
