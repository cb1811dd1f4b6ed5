# The packs that Table 7 looks into. They are Table 3's MVP row, with Eq. 13 as written, and the same normalised.
name: table7
program: mvp
method: grid
metric: {name: selection/accuracy, goal: maximize}
command: ["${env}", mvp, fit, --config, "${args_json_file}"]
parameters:
  budget: {value: paper}
  seed_everything: {values: [0]}
  benchmark: {values: [mnli, qnli, sst2, ag_news, yahoo_answers]}
  method: {value: mvp}
  model.method.normalised: {values: [false, true]}
