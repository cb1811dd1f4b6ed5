extends: method/prefix
model:
  method:
    length: 2
