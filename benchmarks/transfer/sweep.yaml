# Every figure of docs/transfer.md. `make reproduce-transfer` runs this grid with no server.
# Give it one agent at a time, in the project's folder: the parts share packs, and `update` is timed.
name: transfer_figures
program: benchmarks.transfer
method: grid
command: ["${env}", "${interpreter}", -m, benchmarks.transfer, "${args}"]
parameters:
  part: {values: [rte, same_classes, different_classes, update, dialect]}
  seed: {values: [0, 1, 2]}
