data:
  name: swag
  task: multiple_choice
  hub: allenai/swag:regular
  text: startphrase
  text_pair: [ending0, ending1, ending2, ending3]
  auto_template: "{text} {text_pair} That is <mask>."
  auto_label_words: [ridiculous, normal]
