"""The flat, immutable intermediate representation, and the interface of its operators."""
