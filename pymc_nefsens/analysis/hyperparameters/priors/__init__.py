"""How a prior compares with another one (`overlap`), and with the data (`conflict`)."""
