# A written prompt: the benchmark's template and label words, scored with no training.
model:
  method: zero_shot
data:
  template: auto
  label_words: auto
