"""The marginal likelihood: one protocol, three integrators, and the choice among them."""
