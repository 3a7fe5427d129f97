"""The parts of `to-mixed-precision`, whose own module explains them."""
