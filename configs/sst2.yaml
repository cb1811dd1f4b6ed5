data:
  name: sst2
  hub: nyu-mll/glue:sst2
  text: sentence
  labels: [negative, positive]
  auto_template: "{text} It was <mask>."
  auto_label_words: [terrible, great]
