data:
  name: ag_news
  hub: fancyzhx/ag_news
  splits: [test]
  labels: [World, Sports, Business, Sci/Tech]
  auto_template: "<mask> News: {text}"
  auto_label_words: [World, Sports, Business, Tech]
