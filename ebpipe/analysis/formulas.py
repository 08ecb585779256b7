"""Terms such as log(x), bs(x, df=4) and a*b: their grammar, and the values of their factors.

formulaic expands a formula into terms, and gives the bases of splines and polynomials. No text is ever run as
code: `_value` walks an expression's syntax tree, and knows only columns, numbers and what is listed here.
"""

import ast
import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ebpipe.core.arrays import Array, Columns
from ebpipe.core.errors import InputError, require, unknown

ELEMENTWISE = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "I": np.positive,
    **{name: getattr(np, name) for name in ELEMENTWISE},
}
OPERATORS: dict[type, Callable[..., Array]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
SCALINGS = ("center", "scale")
BASES = {  # each with its options, in order
    "bs": ("df", "knots", "degree"),
    "cr": ("df", "knots", "constraints"),
    "ns": ("df", "knots"),
    "poly": ("degree", "raw"),
}
MAX_LENGTH, MAX_FACTORS, MAX_DEGREES = 300, 12, 30

COLUMN = r"`[^`]+`|(?<![\w.])[^\W\d][\w.]*+(?!\s*(?:\(|=[^=]))"  # not a function's name, nor an option's
COLUMN_OR_CONSTANT = re.compile(rf"""('[^']*'|"[^"]*"|\b(?:True|False)\b)|({COLUMN})""")
CATEGORY = re.compile(rf"\b(?:C|factor)\(\s*({COLUMN})\s*\)")


@dataclass(frozen=True)
class Expression:
    """One factor of a term."""

    text: str  # of a column alone, its name
    columns: tuple[str, ...]
    is_column: bool = False
    is_category: bool = False  # whatever the column holds


def find_column(name: str, columns: Sequence[str]) -> str:
    """The table's spelling of a name."""
    if name in columns:
        return name
    alike = [column for column in columns if column.strip().casefold() == name.strip().casefold()]
    if len(alike) != 1:
        raise unknown("column", name, columns)
    return alike[0]


def categories_in(text: str) -> list[str]:
    """The columns within C(...), for a reader that has yet to see the table."""
    return [name.strip("`") for name in CATEGORY.findall(text)]


def expand(text: str, columns: Sequence[str]) -> list[tuple[Expression, ...]]:
    """A covariate's terms, each a product of factors. A column's own name is always just that column."""
    try:
        name = find_column(text, columns)
    except InputError as no_such_column:
        if not re.search(r"[(){}`:*+^/-]", text):
            raise
        try:
            return _terms(text, columns)
        except InputError:
            is_misspelt = difflib.get_close_matches(text, set(columns) - set(_masked(text)[1]), cutoff=0.8)
            if is_misspelt:
                raise no_such_column from None
            raise
    return [(Expression(name, (name,), is_column=True),)]


def evaluate(text: str, numbers: Columns, learned: dict[str, Any], weights: Array | None = None) -> Array:
    """An expression's values, as (columns of its basis, rows), with NaN where it has none.

    With the rows' `weights`, knots and centres are learned, and written into `learned`.
    """
    tree, names = _tree(text)
    scope = _Scope({f"_{i}": numbers[name] for i, name in enumerate(names)}, learned, weights)
    try:
        with np.errstate(all="ignore"):
            is_basis = isinstance(tree, ast.Call) and _function(tree) in BASES
            return np.atleast_2d(_basis(tree, scope) if is_basis else _value(tree, scope))
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"The term {text} cannot be used: {error}") from None


def columns_in(text: str) -> list[str]:
    return _masked(text)[1]


def _terms(text: str, columns: Sequence[str]) -> list[tuple[Expression, ...]]:
    from formulaic import Formula  # here, as it loads pandas
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos.tokenize import tokenize

    require(len(text) <= MAX_LENGTH, f"A covariate may have at most {MAX_LENGTH} characters.")
    masked, names = _masked(text)
    try:
        tokens = [(token.kind.value, token.token) for token in tokenize(masked) if token.kind]
        require(
            all(
                kind != "value" and (kind != "operator" or token in ("+", ":", "*")) for kind, token in tokens
            ),
            f"'{text}' is no column, and terms join only with +, : and *. Arithmetic goes within I(), as in "
            "I(x**2) or I(x / y).",
        )
        count = sum(kind in ("name", "python") for kind, _ in tokens)
        require(
            0 < count <= MAX_FACTORS, f"'{text}' is no column, nor a formula of 1 to {MAX_FACTORS} factors."
        )
        terms = [[factor.expr for factor in term.factors] for term in Formula(f"0 + {masked}")]
    except (FormulaicError, SyntaxError):
        raise _unreadable(text) from None
    spelled = [find_column(name, columns) for name in names]

    def expression(source: str) -> Expression:
        source = re.sub(r"\b_(\d+)\b", lambda mask: _quoted(spelled[int(mask[1])]), source)
        used = tuple(columns_in(source))
        require(used, f"The term {source} reads no column.")
        is_category = bool(CATEGORY.fullmatch(source))
        if is_category or re.fullmatch(COLUMN, source):
            return Expression(used[0], used, True, is_category)
        return Expression(source, used)

    return [tuple(map(expression, term)) for term in terms]


def _masked(text: str) -> tuple[str, list[str]]:
    """The text with _0, _1, ... for its columns, so that names such as `yield` parse; and the columns."""
    names: dict[str, int] = {}

    def mask(match: re.Match[str]) -> str:
        return match[1] or f"_{names.setdefault(match[2].strip('`'), len(names))}"

    return re.sub(r"\s+\(", "(", COLUMN_OR_CONSTANT.sub(mask, text)).replace("^", "**"), list(names)


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[^\W\d][\w.]*", name) and name not in ("True", "False") else f"`{name}`"


def _tree(text: str) -> tuple[Any, list[str]]:
    masked, names = _masked(text)
    try:
        return ast.parse(masked, mode="eval").body, names
    except SyntaxError:
        raise _unreadable(text) from None


def _unreadable(text: str) -> InputError:
    return InputError(
        f"'{text}' is neither a column nor a term such as log(x), bs(x, df=4) or a:b. "
        "Within a term, put a name that has spaces or signs between backticks."
    )


@dataclass(frozen=True)
class _Scope:
    columns: Columns
    learned: dict[str, Any]
    weights: Array | None

    def distinct(self, x: Array) -> tuple[Array, Array]:
        """The values in order, and their weights: the same however the rows were ordered or grouped."""
        assert self.weights is not None
        known = np.isfinite(x) & (self.weights > 0)
        values, index = np.unique(x[known], return_inverse=True)
        require(len(values) > 1, "the usable rows give it fewer than two values.")
        return values, np.bincount(index, self.weights[known])


def _function(call: ast.Call) -> str:
    name, known = ast.unparse(call.func).removeprefix("np."), [*FUNCTIONS, *SCALINGS, *BASES, "C"]
    if name not in known:
        raise unknown("function", name, known)
    return name


def _value(node: ast.expr, scope: _Scope) -> Array:
    def apply(function: Callable[..., Array], *operands: ast.expr) -> Array:
        values = [_value(operand, scope) for operand in operands]
        result = function(*values)  # a comparison must not turn a missing value into 0
        return np.where(np.isfinite(result) & ~np.isnan(sum(values)), result, np.nan)

    match node:
        case ast.Name(name) if name in scope.columns:
            return scope.columns[name]
        case ast.Constant(int() | float() as number):
            return np.full_like(next(iter(scope.columns.values())), number)
        case ast.UnaryOp(sign, operand) if type(sign) in OPERATORS:
            return apply(OPERATORS[type(sign)], operand)
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign) in OPERATORS:
            return apply(OPERATORS[type(sign)], left, right)
        case ast.Call(args=[operand], keywords=[]) if _function(node) in FUNCTIONS:
            return apply(FUNCTIONS[_function(node)], operand)
        case ast.Call(args=[operand], keywords=[]) if _function(node) in SCALINGS:
            return _scaled(node, _value(operand, scope), scope)
        case ast.Call() if _function(node) in (*BASES, "C"):
            raise InputError(
                f"{_function(node)}() cannot stand within arithmetic, and C() takes just a column."
            )
        case ast.Call():
            raise InputError(f"{_function(node)}() takes one argument.")
    raise InputError("it may hold only columns, numbers, + - * / **, comparisons and functions.")


def _scaled(call: ast.Call, x: Array, scope: _Scope) -> Array:
    key = ast.unparse(call)
    if scope.weights is not None:
        values, weights = scope.distinct(x)
        centre = np.average(values, weights=weights)
        sd = np.sqrt(weights @ (values - centre) ** 2 / (weights.sum() - 1))
        scope.learned[key] = {
            "centre": float(centre),
            "scale": float(sd) if _function(call) == "scale" else 1,
        }
    return (x - scope.learned[key]["centre"]) / scope.learned[key]["scale"]


def _basis(call: ast.Call, scope: _Scope) -> Array:
    name = _function(call)
    require(call.args, f"{name}() needs a column.")
    x, options = _value(call.args[0], scope), _options(name, call)
    if scope.weights is not None:
        values, state = scope.distinct(x)[0], dict[str, Any]()
        width = len(_transform(name, values, options, state))
        require(width < len(values), f"it needs {width + 1} distinct values, and there are {len(values)}.")
        # A polynomial's recurrence is kept by degree, which JSON would turn into text.
        scope.learned[name] = {
            key: [float(part[k]) for k in sorted(part)] if isinstance(part, dict) else part
            for key, part in state.items()
        }
    return np.where(
        np.isnan(x), np.nan, _transform(name, np.nan_to_num(x), options, dict(scope.learned[name]))
    )


def _options(name: str, call: ast.Call) -> dict[str, Any]:
    require(len(call.args) <= 1 + len(BASES[name]), f"{name}() has too many arguments.")
    given = dict(zip(BASES[name], call.args[1:], strict=False)) | {str(k.arg): k.value for k in call.keywords}
    options = {}
    for option, node in given.items():
        if option not in BASES[name]:
            raise unknown(f"option of {name}", option, BASES[name])
        try:
            options[option] = ast.literal_eval(node)
        except ValueError:
            options[option] = None
        match option, options[option]:
            case "df" | "degree", int(size) if 0 < size <= MAX_DEGREES:
                pass
            case "knots", list(knots) if all(isinstance(knot, int | float) for knot in knots):
                options[option] = sorted(knots)
            case ("raw", bool()) | ("constraints", "center"):
                pass
            case _:
                wanted = {"knots": "a list of numbers", "raw": "True or False", "constraints": "'center'"}
                raise InputError(
                    f"{option} takes {wanted.get(option, f'a whole number up to {MAX_DEGREES}')}."
                )
    return options


def _transform(name: str, x: Array, options: dict[str, Any], state: dict[str, Any]) -> Array:
    """A basis without the constant. A spline is flat beyond the range that it was learned on."""
    from formulaic.transforms import basis_spline, natural_cubic_spline, poly

    if name == "poly":
        return np.asarray(poly(x, **options, _state=state)).T
    if not state and (knots := options.get("knots")):
        require(x.min() < knots[0] and knots[-1] < x.max(), "its knots must lie within the values' range.")
    if name == "bs":
        return np.array(list(basis_spline(x, **options, extrapolation="clip", _state=state).values()))
    # These columns sum to 1, so one is left out. The df of ns, and of a centred cr, counts those that remain.
    df = options.get("df")
    df = df + 1 if df and (name == "ns" or "constraints" in options) else df
    require(options.get("knots") or (df or 0) > 2, "it needs knots, or a larger df.")
    basis = natural_cubic_spline(x, df, options.get("knots"), extrapolation="clip", _state=state)
    return np.array(list(basis.values()))[1:]
