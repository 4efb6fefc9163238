"""When and where work runs: tensors, variables, the tape, graphs and devices."""
