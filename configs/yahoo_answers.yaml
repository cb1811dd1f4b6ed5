data:
  name: yahoo_answers
  hub: community-datasets/yahoo_answers_topics
  splits: [test]
  text: [question_title, question_content, best_answer]
  label: topic
  labels:
    - Society & Culture
    - Science & Mathematics
    - Health
    - Education & Reference
    - Computers & Internet
    - Sports
    - Business & Finance
    - Entertainment & Music
    - Family & Relationships
    - Politics & Government
  auto_template: "<mask> question: {text}"
  auto_label_words: [Society, Science, Health, Education, Computer, Sports, Business, Entertainment, Relationship, Politics]
