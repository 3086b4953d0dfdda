// Written by tuning/fit.py: the corrections that beat the uncorrected order on held-out layers.
