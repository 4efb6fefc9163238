"""The CPU's compile path: kernels written as Python functions that emit LLVM IR, and the team that runs them."""
