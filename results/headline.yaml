# The README's headline figures. Each is copied from its `source`, which gives the command, the hardware and the
# uncertainty, and a test checks that they agree. After a change, run `python -m benchmarks.headline`.
- goal: Learn from 8 examples a class
  measure: Mean accuracy on four data sets
  source: docs/your-data.md#accuracy
  unit: "%"
  ours: {"`custom`": 69.4}
  others: {Logistic regression on embeddings: 62.3, The same on TF-IDF: 47.2}
- goal: Train quickly
  measure: MNLI examples a second, without the head's fit
  source: docs/performance.md
  ours: {"`fast`": 19.9}
  others: {LoRA in peft: 10.2, Full fine-tuning: 6.9}
- goal: Predict quickly
  measure: Relative speed
  source: docs/performance.md
  unit: ×
  ours: {"`staged` on AG News": 2.98, "`staged` on SST-2": 1.26}
  others: {transformers: 1}
- goal: Serve 20 tasks on the same texts
  measure: Relative speed on AG News
  source: docs/serving.md#what-packs-share
  unit: ×
  ours: {"`fast`": 14.4}
  others: {One pass for each task: 1}
