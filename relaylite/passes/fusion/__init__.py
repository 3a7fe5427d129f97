"""The phases of `fuse-ops`, whose own module explains them."""
