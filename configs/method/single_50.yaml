# MVP with K = 1, so that Tables 3, 5 and 6 and Figure 2 share these runs.
extends: method/mvp
model:
  method:
    lengths: [50]
