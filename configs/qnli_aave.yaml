extends: qnli
data:
  dialect: qnli_aave
  dialect_hub: SALT-NLP/qnli_VALUE
