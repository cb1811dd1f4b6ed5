# `custom` on E5, for classifiers of single texts. docs/your-data.md compares the two.
extends: custom
model:
  backbone: intfloat/e5-base-v2
  method:
    name: fast
    entry: 0.84 # The head also reads the text's mean state here, and E5's upper layers know more of its tone.
data:
  text_prefix: "query: " # E5 was trained with it, and its files do not say so.
