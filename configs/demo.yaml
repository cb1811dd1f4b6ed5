# `make demo`. The rows in demo/ are model-written and model-labelled.
extends: method/fast
data:
  name: demo
  folder: demo
  labels: [billing, delivery, account, product]
  auto_template: "{text} This is about my <mask>."
  auto_label_words: [bill, delivery, account, product]
