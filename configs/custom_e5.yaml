# `custom` on E5, for classifiers of single texts. docs/your-data.md compares the two.
extends: custom
model:
  backbone: intfloat/e5-base-v2
data:
  text_prefix: "query: " # E5 was trained with it, and its files do not say so.
