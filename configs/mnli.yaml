data:
  name: mnli
  hub: nyu-mll/glue:mnli
  splits: [validation_matched, validation_mismatched]
  text: premise
  text_pair: hypothesis
  labels: [entailment, neutral, contradiction]
  auto_template: "{premise}? <mask>, {hypothesis}"
  auto_label_words: ["Yes", "Maybe", "No"]
