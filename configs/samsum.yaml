model:
  backbone: google-t5/t5-small
data:
  name: samsum
  task: generation
  hub: knkarthick/samsum
  text: dialogue
  label: summary
  metrics: [rougeL, rouge1, rouge2]
  template: auto
  auto_template: "summarize: {text}"
  auto_decoder_template: "Summarize this conversation in one or two sentences.\n\n{text}\n\nSummary:"
