"""DIF along a continuous covariate, whose span has the reference and the focal group as ends."""
