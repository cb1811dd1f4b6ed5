"""Accuracy on files like those of users, beside the usual alternatives."""
