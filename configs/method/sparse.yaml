# A router picks one prompt for each row, before the encoder runs: see docs/method.md.
model:
  method: sparse
