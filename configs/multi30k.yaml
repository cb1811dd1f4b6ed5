model:
  backbone: google-t5/t5-small
data:
  name: multi30k
  task: generation
  hub: bentrevett/multi30k
  text: en
  label: de
  metrics: [bleu, chrf]
  template: auto
  auto_template: "translate English to German: {text}"
  auto_decoder_template: "Translate this sentence into German.\n\nEnglish: {text}\nGerman:"
