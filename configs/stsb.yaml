data:
  name: stsb
  task: regression
  hub: nyu-mll/glue:stsb
  text: sentence1
  text_pair: sentence2
  auto_template: "{text} <mask>, {text_pair}"
  auto_label_words: ["No", "Yes"]
