"""TensorFlow's spellings of the primitives. None promotes dtypes. `name` is only ever a label, and has no effect."""
