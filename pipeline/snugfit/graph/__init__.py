"""The k-NN graph, built and used out of core."""
