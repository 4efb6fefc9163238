"""How one op is computed: shapes, dtypes and addresses, but no tensors, tapes or streams."""
