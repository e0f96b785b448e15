"""Any table in, checked columns out."""
