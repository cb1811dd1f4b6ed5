data:
  name: go_emotions
  task: multi_label
  hub: google-research-datasets/go_emotions:simplified
  label: labels
  labels: [
    admiration, amusement, anger, annoyance, approval, caring, confusion, curiosity, desire, disappointment,
    disapproval, disgust, embarrassment, excitement, fear, gratitude, grief, joy, love, nervousness, optimism, pride,
    realization, relief, remorse, sadness, surprise, neutral,
  ]
  auto_template: "{text} I feel <mask>."
  auto_label_words: names
