"""An expression as columns, with every type checked."""

import ast
import math
from collections.abc import Callable, Sequence

from recprep.schemas.errors import ConfigError
from recprep.schemas.features import Scalar
from recprep.schemas.names import suggest
from recprep.transforms.core.ancestry import ancestors
from recprep.transforms.core.column import Column, derive
from recprep.transforms.core.stack import text_fingerprint
from recprep.transforms.expressions.entrywise import (
    EXACT,
    OF_LIBRARIES,
    ROUND,
    Calculate,
    Choose,
    Compare,
    CompareTexts,
    Entrywise,
    Logic,
    of_constants,
)
from recprep.transforms.expressions.syntax import Expression, name_of
from recprep.transforms.expressions.totals import Length, Total

Term = Column | Scalar

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"}
_COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_OF_LISTS = ("len", "count", "sum", "mean", "dot")
_FUNCTIONS = {**dict.fromkeys(("abs", "log", "exp", "sqrt", *_OF_LISTS), 1), "dot": 2, "min": 2, "max": 2}
"""Each function has the number of its arguments. `min` and `max` may have more."""
_FOR_MISSING = "to test for a missing value, give a feature the operation `is_missing`, and use that feature's name"


def build_expression(expression: Expression, name: str, column_of: Callable[[str], Column]) -> Column:
    """`column_of` gives what a name stands for, and `name` is what messages call the result."""
    found = _Builder(expression, name, column_of).term(expression.tree)
    if not isinstance(found, Column):
        raise expression.mistake(expression.tree, "it uses no field, so it would be the same in every row")
    return _rounded(found)


def _rounded(column: Column) -> Column:
    return derive(Calculate(ROUND, (None,), "float32"), column) if column.type.dtype == "float64" else column


class _Builder:
    def __init__(self, expression: Expression, name: str, column_of: Callable[[str], Column]) -> None:
        self._expression, self._name, self._column_of = expression, name, column_of
        self._built: dict[ast.expr, Term] = {}
        """The middle of `a < b < c` is used twice, and built once."""
        self._fields: set[Column] = set()

    def term(self, node: ast.expr) -> Term:
        if node not in self._built:
            self._built[node] = self._checked(node)
        return self._built[node]

    def _checked(self, node: ast.expr) -> Term:
        try:
            if name := name_of(node):
                self._fields.add(field := self._column_of(name))
                return field
            return self._term(node)
        except ConfigError:
            raise
        except ValueError as error:
            raise self._expression.mistake(node, str(error)) from None

    def _term(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(value=str(text)):
                return text.encode()
            case ast.Constant(value=bool() | int() | float() as number):
                if not (abs(number) < 2**63 if isinstance(number, int) else math.isfinite(number)):
                    raise ValueError("this number is too large")
                return number
            case ast.Constant(value=None):
                raise ValueError(_FOR_MISSING)
            case ast.BinOp(op=ast.BitAnd() | ast.BitOr()) | ast.UnaryOp(op=ast.Invert()):
                raise ValueError("write `and`, `or` and `not` in place of `&`, `|` and `~`")
            case ast.BinOp(left=left, op=ast.Pow(), right=right):
                return self._power(self.term(left), self.term(right))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return self._calculate(_ARITHMETIC[type(op)], [self.term(left), self.term(right)])
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                factor, term = -1 if isinstance(sign, ast.USub) else 1, self.term(operand)
                return factor * term if isinstance(term, int | float) else self._calculate("*", [factor, term])
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self._logic("not", [self.term(operand)])
            case ast.BoolOp(op=op, values=values):
                return self._logic("and" if isinstance(op, ast.And) else "or", list(map(self.term, values)))
            case ast.Compare(left=left, ops=ops, comparators=rights):
                tests = list(map(self._compare, [left, *rights], ops, rights))
                return self._logic("and", tests) if len(tests) > 1 else tests[0]
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return self._choose(self.term(test), self.term(body), self.term(orelse))
            case ast.Call(func=ast.Name(id=function), args=arguments, keywords=[]):
                return self._call(function, arguments)
        raise ValueError("an expression cannot have this; see its operators and functions in docs/features.md")

    def _apply(self, kind: type[Entrywise], op: str, terms: Sequence[Term], dtype: str) -> Term:
        arguments = [None if isinstance(each, Column) else each for each in terms]
        if columns := [each for each in terms if isinstance(each, Column)]:
            return derive(kind(op, tuple(arguments), dtype), *columns, name=self._name)
        if (value := of_constants(kind(op, tuple(arguments), dtype))) is None:
            raise ValueError("this has no value")
        return value

    def _calculate(self, op: str, terms: Sequence[Term]) -> Term:
        _require_numbers(op, terms)
        if op in EXACT and not any("float" in _dtype(each) for each in terms):
            return self._apply(Calculate, op, terms, "int64")
        is_rounded = op in OF_LIBRARIES and any(isinstance(each, Column) for each in terms)
        return self._apply(Calculate, op, terms, "float32" if is_rounded else "float64")

    def _power(self, base: Term, exponent: Term) -> Term:
        """An integer to a constant power stays one, as in Python. Only a constant too large for int64 is a float."""
        if _dtype(base) != "int64" or type(exponent) is not int or not 0 < exponent < 64:
            return self._calculate("**", [base, exponent])
        if isinstance(base, int):
            return base**exponent if abs(base**exponent) < 2**63 else self._calculate("**", [base, exponent])
        if exponent == 1:
            return base
        half = self._power(base, exponent // 2)
        square = self._calculate("*", [half, half])
        return self._calculate("*", [square, base]) if exponent % 2 else square

    def _logic(self, op: str, terms: Sequence[Term]) -> Term:
        _require_numbers(op, terms)
        return self._apply(Logic, op, terms, "bool")

    def _choose(self, condition: Term, *choices: Term) -> Term:
        _require_numbers("if", [condition])
        dtypes = {_dtype(each).replace("float32", "float64") for each in choices}
        if "bytes" in dtypes and len(dtypes) > 1:
            raise ValueError("one choice is a text, and the other a number")
        dtype = next(each for each in ("bytes", "float64", "int64", "bool") if each in dtypes)
        return self._apply(Choose, "if", [condition, *choices], dtype)

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Term:
        if type(op) in _COMPARISONS:
            return self._test(_COMPARISONS[type(op)], [self.term(left), self.term(right)])
        if not isinstance(op, ast.In | ast.NotIn):
            raise ValueError(f"write `==` in place of `is`; {_FOR_MISSING}")
        if isinstance(right, ast.List | ast.Tuple | ast.Set):
            if not right.elts:
                raise ValueError("the list is empty, so no value is in it")
            found = self._test("in", [self.term(left), *map(self.term, right.elts)])
        else:
            found = self._contains(self.term(left), _list("in", self.term(right)))
        return self._logic("not", [found]) if isinstance(op, ast.NotIn) else found

    def _contains(self, value: Term, entries: Column) -> Term:
        if isinstance(value, Column) and value.type.length != 1:
            raise ValueError(f"{value.name!r} is {value.type}, but `in` looks for one value in a list")
        count = derive(Total("count"), _list("in", self._test("==", [entries, value])), name=self._name)
        found = self._test(">", [count, 0])
        # A value equals itself unless it is missing, and then the result is missing too.
        return self._choose(self._test("==", [value, value]), found, False) if isinstance(value, Column) else found

    def _test(self, op: str, terms: Sequence[Term]) -> Term:
        clock = next((each.type.clock for each in terms if isinstance(each, Column) and each.type.clock), None)
        terms = [clock.parse(each.decode()) if clock and isinstance(each, bytes) else each for each in terms]
        if "bytes" not in (dtypes := set(map(_dtype, terms))):
            return self._apply(Compare, op, list(map(self._as_compared, terms)), "bool")
        if len(dtypes) > 1:
            raise ValueError("a text is compared with a number, which it never equals")
        if op not in ("==", "!=", "in"):
            raise ValueError(f"`{op}` needs numbers or times, and not texts")
        prints = [text_fingerprint(each) if isinstance(each, bytes) else each for each in terms]
        return self._apply(CompareTexts, op, prints, "bool")

    def _as_compared(self, term: Term) -> Term:
        """What is made of a float32 is no more exact than that, so `price * 100 == 70` holds for a price of 0.7."""
        if not isinstance(term, Column):
            return term
        parts = ancestors([term], lambda each: () if each in self._fields else each.inputs)
        return _rounded(term) if any(each.type.dtype == "float32" for each in parts) else term

    def _call(self, function: str, arguments: Sequence[ast.expr]) -> Term:
        if function not in _FUNCTIONS:
            raise ValueError(f"there is no function {function!r}.{suggest(function, _FUNCTIONS)}")
        wanted, takes_more = _FUNCTIONS[function], function in ("min", "max")
        if len(arguments) < wanted or (len(arguments) > wanted and not takes_more):
            raise ValueError(f"`{function}` takes {wanted}{' or more' if takes_more else ''} argument(s)")
        terms = list(map(self.term, arguments))
        if function not in _OF_LISTS:
            return self._calculate(function, terms)
        lists = [_list(function, each) for each in terms]
        if function == "len":
            return derive(Length(), *lists, name=self._name)
        _require_numbers(function, lists)
        if function == "dot":
            return derive(Total("sum", whole=True), _list(function, self._calculate("*", lists)), name=self._name)
        return derive(Total(function), *lists, name=self._name)


def _dtype(term: Term) -> str:
    if isinstance(term, Column):
        return term.type.dtype
    return {bool: "bool", int: "int64", float: "float64", bytes: "bytes"}[type(term)]


def _require_numbers(op: str, terms: Sequence[Term]) -> None:
    for term in (each for each in terms if _dtype(each) == "bytes"):
        raise ValueError(
            f"`{op}` needs numbers, but {repr(term.name) if isinstance(term, Column) else 'this'} is a text"
        )


def _list(op: str, term: Term) -> Column:
    if not isinstance(term, Column) or term.type.length == 1:
        raise ValueError(f"`{op}` needs a list or a vector, and not one value")
    return term
