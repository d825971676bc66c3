"""What a result reads from the explanatory model beside its table."""
