"""Everything that reads a PyMC graph. The rest of the package gets plain records from here."""
