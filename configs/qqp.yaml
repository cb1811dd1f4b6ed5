data:
  name: qqp
  hub: nyu-mll/glue:qqp
  text: question1
  text_pair: question2
  labels: [not_duplicate, duplicate]
  metrics: [f1, accuracy]
  auto_template: "{text} <mask>, {text_pair}"
  auto_label_words: ["No", "Yes"]
