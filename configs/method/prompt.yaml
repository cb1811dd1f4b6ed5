model:
  method: prompt
