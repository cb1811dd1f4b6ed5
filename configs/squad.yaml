data:
  name: squad
  task: qa
  hub: rajpurkar/squad
  text: question
  text_pair: context
  label: answers
