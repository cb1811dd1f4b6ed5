# LoRA with the benchmark's template and label words, which the fast and steered recipes have too.
extends: method/lora
data:
  template: auto
  label_words: auto
