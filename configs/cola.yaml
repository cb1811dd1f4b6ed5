data:
  name: cola
  hub: nyu-mll/glue:cola
  text: sentence
  labels: [unacceptable, acceptable]
  metrics: [matthews, accuracy]
  auto_template: "{text} This is <mask>."
  auto_label_words: [incorrect, correct]
