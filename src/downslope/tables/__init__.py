"""From files and tables to numbers: reading, encoding, scaling and polynomial terms."""
