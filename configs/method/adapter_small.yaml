extends: method/adapter
model:
  method:
    width: 2
  lr: 2.0e-3
