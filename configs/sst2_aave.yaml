extends: sst2
data:
  dialect: sst2_aave
  dialect_hub: SALT-NLP/sst2_VALUE
