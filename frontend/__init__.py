"""What users write against: ops, layers, models, optimizers, losses and metrics."""
