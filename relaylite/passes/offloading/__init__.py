"""Handing parts of a program to another compiler."""
