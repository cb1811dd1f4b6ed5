data:
  name: codah
  task: multiple_choice
  hub: jaredfern/codah:fold_0
  splits: [validation, test]
  text: question_propmt # The hub's spelling.
  text_pair: candidate_answers
  label: correct_answer_idx
  auto_template: "{text} {text_pair} That is <mask>."
  auto_label_words: [ridiculous, normal]
