"""Tools around the language: what editors, reviewers and the documentation use."""
