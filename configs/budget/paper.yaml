# The paper's protocol on whole data sets. Each method keeps its own batch size and epochs.
protocol: paper
