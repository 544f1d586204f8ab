"""The hierarchical model of ``fit_group``."""
