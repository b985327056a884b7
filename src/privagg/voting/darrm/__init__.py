"""DaRRM: the linear program that finds a curve, and the certificate that checks it."""
