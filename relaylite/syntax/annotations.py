"""Lowering of types, those in `ty=` comments included."""

import re
from collections.abc import Sequence

from relaylite.errors import Error, did_you_mean
from relaylite.ir.attributes import show
from relaylite.ir.dtypes import SPELLINGS, DType
from relaylite.ir.types import (
    UNKNOWN,
    DataType,
    Dim,
    FunctionType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeParam,
)
from relaylite.limits import MAX_RANK, MAX_TYPE_DEPTH
from relaylite.syntax.definitions import Definitions
from relaylite.syntax.lexer import keywords
from relaylite.syntax.metadata import DamagedMetadata
from relaylite.syntax.parser import parse_type
from relaylite.syntax.tree import Node, Tree
from relaylite.syntax.values import ValueReader

_SIZE_VARIABLES = ("tir.Var", "tir.SizeVar", "Variable")
_INCOMPLETE = ("IncompleteType", "relay.IncompleteType")
# Old versions put the comment at the end of the line, after the semicolon if there is one.
_TYPE_COMMENT = re.compile(
    r"(?:\s*/\*(?!\s*ty=)[^*]*\*/)?\s*/\*\s*ty=([^*=]*?)(?:\sspan=|\*/)|;?[ \t]*(?://|#) *ty=(.*)"
)
_SIZE_IN_TEXT = re.compile(r"[(,]\s*([^\W\d]\w*)\s*[,)]")


def commented_text(tree: Tree, node: Node) -> str | None:
    """What the `ty=` comment after a node says, if there is one."""
    found = _TYPE_COMMENT.match(tree.text, node.end)
    return (found[1] or found[2] or "") if found else None


class Annotations:
    """Reads the types of one tree. A bad one is an Error at its position."""

    def __init__(self, values: ValueReader, definitions: Definitions) -> None:
        self.values = values
        self.definitions = definitions
        self.parameters: list[str] = []  # of the enclosing generic functions or data type
        self.size_names: dict[tuple[str, int], str] = {}
        self.taken_names: set[str] = set()
        self.comment_trees: dict[str, Node] = {}

    def optional(self, node: Node) -> Type:
        """The type in an annotation that may be empty."""
        return self.type(node.children[0]) if node.children else UNKNOWN

    def declare(self, node: Node) -> tuple[str, ...]:
        """Bring type parameters into scope, until `forget`."""
        names = [word.text for word in node.children]
        for position, word in enumerate(node.children):
            if word.text in names[:position]:
                self.definitions.report(f"the type parameter {word.text} is declared twice", word)
        self.parameters += names
        return tuple(names)

    def forget(self, names: Sequence[str]) -> None:
        del self.parameters[len(self.parameters) - len(names) :]

    def type(self, node: Node, depth: int = 0) -> Type:
        if depth > MAX_TYPE_DEPTH:
            raise self.values.error(f"types are nested more than {MAX_TYPE_DEPTH:,} deep", node)
        parts = node.children
        match node.kind:
            case "tensor_type":
                if len(parts) - 1 > MAX_RANK:
                    raise self.values.error(f"a tensor has at most {MAX_RANK} axes", node)
                shape = tuple([self._size(part) for part in parts[:-1]])
                return TensorType(shape, self._dtype(parts[-1]))
            case "named_type" | "data_type":
                return self._named(parts[0], self._types(parts[1:], depth))
            case "tuple_type":
                return TupleType(self._types(parts, depth))
            case "ref_type":
                return RefType(self.type(parts[0], depth + 1))
            case "function_type":
                generic = self.declare(parts[0])
                try:
                    *params, result = self._types(parts[1:], depth)
                finally:
                    self.forget(generic)
                return FunctionType(tuple(params), result, generic)
            case "META" if self.values.reference(node)[0] not in _INCOMPLETE:
                raise self.values.error(f"expected a type, found {node.text}", node)
        return UNKNOWN

    def is_type(self, argument: Node) -> bool:
        """Whether an argument is really a type, as some versions print after a call's operands."""
        while argument.kind in ("tuple", "group", "ref") and argument.children:
            argument = argument.children[0]
        if argument.kind == "WORD":
            word = argument.text
            is_dtype = word in SPELLINGS and word not in self.definitions.constructors
            return is_dtype or word in self.parameters
        if argument.kind == "META":
            return "IncompleteType" in argument.text
        return argument.kind in ("tensor_type", "data_type")

    def commented(self, node: Node) -> Type | None:
        """The type in the `ty=` comment that follows a node, if there is one."""
        if (text := commented_text(self.values.tree, node)) is None:
            return None
        try:
            if text not in self.comment_trees:
                self.comment_trees[text] = parse_type(text)
            return self.type(self.comment_trees[text])
        except Error as error:
            problem = error.diagnostics[0].message
            raise self.values.error(f"cannot read the `ty=` comment: {problem}", node) from None

    def _types(self, nodes: Sequence[Node], depth: int) -> tuple[Type, ...]:
        return tuple([self.type(node, depth + 1) for node in nodes])

    def _dtype(self, word: Node) -> DType:
        if word.text not in SPELLINGS:
            hint = did_you_mean(word.text, list(DType)) or f" ({', '.join(DType)})"
            raise self.values.error(f"expected a dtype, found {word.text}{hint}", word)
        return SPELLINGS[word.text]

    def _named(self, word: Node, args: tuple[Type, ...]) -> Type:
        name, wanted = word.text, 0
        type: Type
        if name in self.parameters:
            type = TypeParam(name)
        elif name in SPELLINGS and name not in self.definitions.types:
            type = TensorType((), SPELLINGS[name])
        elif (count := self.definitions.type_arity(name)) is not None:
            # `List` alone leaves its arguments to inference.
            args = args or (UNKNOWN,) * count
            type, wanted = DataType(name, args), count
        elif name in self.definitions.broken:
            return UNKNOWN
        else:
            known = [*DType, "Tensor", *self.parameters, *self.definitions.types]
            raise self.values.error(f"unknown type {name}{did_you_mean(name, known)}", word)
        if len(args) != wanted:
            problem = f"expected {wanted} type argument{'s' * (wanted != 1)}, found {len(args)}"
            raise self.values.error(f"{name}: {problem}", word)
        return type

    def _size(self, node: Node) -> Dim:
        if node.kind == "any":
            return None
        if node.kind == "WORD" and node.text != "None":
            return node.text
        if node.kind == "META":
            key, index = self.values.reference(node)
            return self._size_name(node, key, index) if key in _SIZE_VARIABLES else None
        size = self.values.value(node)
        if type(size) is not int or not 0 <= size < 2**63:
            problem = f"expected a size (a whole number, a name or `?`), found {show(size)}"
            raise self.values.error(problem, node)
        return size

    def _size_name(self, node: Node, key: str, index: int) -> str:
        """Different references are different sizes, even where TVM gave them one name."""
        if (key, index) not in self.size_names:
            table = self.values.table_with(key)
            try:
                hint = table.size_name(key, index) if table else "n"
            except DamagedMetadata as damage:
                raise self.values.damaged(damage, node) from None
            if not self.taken_names:
                written = _SIZE_IN_TEXT.findall(self.values.tree.source.text)
                self.taken_names = {*written, *keywords(), "None", "meta", "inff", "nanf"}
            name = stem = re.sub(r"^(?![A-Za-z])|\W", "_", hint, flags=re.ASCII)
            number = len(self.size_names)
            while name in self.taken_names:
                name, number = f"{stem}_{number}", number + 1
            self.size_names[key, index] = name
            self.taken_names.add(name)
        return self.size_names[key, index]
