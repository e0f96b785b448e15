"""The histogram grower: small trees on binned tables, grown best split first by all threads at once."""
