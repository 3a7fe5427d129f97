"""Finding the module in a paste."""

from relaylite.errors import Source
from relaylite.syntax.parser import Parser
from relaylite.syntax.tree import Tree


def find_module(source: Source) -> Tree:
    return Parser(Tree(source, source.text)).read_module()
