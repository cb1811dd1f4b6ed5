"""What scored rows say of a model: scores, intervals, the verdict and the mistakes."""
