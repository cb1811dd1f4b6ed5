# The paper's recipe. All its settings are the defaults.
model:
  method: mvp
  prompt_scale: auto
data:
  batching: auto
when:
  tasks: # A batch has the rows of one task, so Eq. 13 would make every task use all prompts alike.
    model.method.beta: 0.0
