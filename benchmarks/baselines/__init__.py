"""The methods that the two papers compare with, for two classes."""
