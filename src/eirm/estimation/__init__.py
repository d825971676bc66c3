"""From a model bound to data to its maximum and the covariance of the estimates."""
