model:
  method: classifier
  lr: 1.0e-2
