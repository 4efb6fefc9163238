"""kernelflow."""
