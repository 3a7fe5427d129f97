"""Comparing two types of one value that may differ in how much they say about its sizes.

Only numbers count. The run time holds a value to every number in its type, but to a size's name
only among the parameters of one call, so equal names prove nothing.
"""

from relaylite.ir.types import TensorType, TupleType, Type, TypeParam, Unknown, tensors_in


def says_more(type: Type, other: Type) -> bool:
    """Whether `type` promises something that `other` does not."""
    if type is other:
        return False
    if isinstance(type, TensorType) and isinstance(other, TensorType):
        return any(isinstance(a, int) and a != b for a, b in zip(type.shape, other.shape))
    if isinstance(type, TupleType) and isinstance(other, TupleType):
        return any(map(says_more, type.fields, other.fields))
    return type != other


def contradicts(type: Type, other: Type) -> bool:
    """Whether the two give different numbers for one size."""
    return any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for mine, theirs in zip(tensors_in(type), tensors_in(other))
        for a, b in zip(mine.shape, theirs.shape)
    )


def sharpened(type: Type, other: Type) -> Type:
    """`type`, with the numbers of `other` where it has none."""
    if isinstance(type, TensorType) and isinstance(other, TensorType):
        pairs = zip(type.shape, other.shape)
        return type.with_shape(b if isinstance(b, int) else a for a, b in pairs)
    if isinstance(type, TupleType) and isinstance(other, TupleType):
        return TupleType(tuple([sharpened(*pair) for pair in zip(type.fields, other.fields)]))
    return type


def opened(type: Type) -> Type:
    """The type with `?` for every size."""
    if isinstance(type, TupleType):
        return TupleType(tuple([opened(field) for field in type.fields]))
    return type.with_shape([None] * type.rank) if isinstance(type, TensorType) else type


def is_static(type: Type) -> bool:
    return all(tensor.is_static for tensor in tensors_in(type))


def fits(declared: Type, found: Type) -> bool:
    """Whether some value has both types. What is left out of `declared`, or generic, takes any."""
    if isinstance(declared, TensorType) and isinstance(found, TensorType):
        is_alike = declared.dtype is found.dtype and declared.rank == found.rank
        return is_alike and not contradicts(declared, found)
    if isinstance(declared, TupleType) and isinstance(found, TupleType):
        mine, theirs = declared.fields, found.fields
        return len(mine) == len(theirs) and all(map(fits, mine, theirs))
    return isinstance(declared, Unknown | TypeParam) or declared == found


def admits(declared: Type, found: Type) -> bool:
    """Whether every value of the type `found` is one of `declared`."""
    return fits(declared, found) and sharpened(found, declared) == found
