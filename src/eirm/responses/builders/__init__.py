"""From wide and long frames to the store: choosing columns, scoring cells, joining tables."""
