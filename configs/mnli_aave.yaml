extends: mnli
data:
  dialect: mnli_aave
  dialect_hub: SALT-NLP/mnli_VALUE
