# The README's headline figures. Each is copied from its `source`, which gives the command, the hardware and the
# uncertainty, and a test checks that they agree. After a change, run `python -m benchmarks.headline`.
- goal: Learn with few weights
  measure: Mean accuracy on five benchmarks, 10,000 examples each, one seed
  source: docs/results.md#the-papers-tables
  unit: "%"
  ours: {"`steered`": 84.7, "`fast`": 82.4, "`mvp`, with no template": 77.3}
  others: {LoRA with the template: 84.6, "Full fine-tuning, with no template": 84.6, Fitted head: 77.2}
- goal: Learn from 8 examples a class
  measure: Mean accuracy on four data sets
  source: docs/your-data.md#accuracy
  unit: "%"
  ours: {"`custom`": 69.4}
  others: {Logistic regression on embeddings: 62.3, The same on TF-IDF: 47.2}
- goal: Train quickly
  measure: MNLI examples a second, in a first epoch
  source: docs/performance.md#training
  ours: {"`fast`": 77.6}
  others: {LoRA in peft: 27.7, Full fine-tuning: 18.2}
- goal: Predict quickly
  measure: AG News examples a second, in bf16
  source: docs/performance.md#prediction
  ours: {"`staged`": 257.2, "`fast`": 76.9}
  others: {OpenVINO: 64.9, transformers: 48.2}
- goal: Serve 20 tasks on the same texts
  measure: Relative speed on AG News
  source: docs/serving.md#what-packs-share
  unit: ×
  ours: {"`fast`": 13.9}
  others: {One pass for each task: 1}
