"""From a file to typed columns, or to a message that names what is in the way."""
