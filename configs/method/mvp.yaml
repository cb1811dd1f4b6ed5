# The paper's recipe. All its settings are the defaults.
model:
  method: mvp
  prompt_scale: auto
data:
  batching: auto
