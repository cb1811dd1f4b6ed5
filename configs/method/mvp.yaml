# The paper's recipe. Its settings are the defaults, so this file only gives sweeps a name for it.
model:
  method: mvp
