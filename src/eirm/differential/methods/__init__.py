"""The DIF methods. Each implements `eirm.differential.interface`."""
