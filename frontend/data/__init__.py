"""Getting users' data into batches."""
