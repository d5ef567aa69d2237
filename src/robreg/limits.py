"""The sizes beyond which input is refused. docs/input.md states them for users."""

TABLE_COLUMNS = 100_000
DESIGN_COLUMNS = 100_000
GRAM_COLUMNS = 5_000  # of a fit that holds matrices of columns × columns; and the rows of one that does not
WIDE_CELLS = 10**8  # rows × columns of the latter, which is held in memory
LEVELS = 5_000
ABSORBED_LEVELS = 20_000_000
GROUPS = 100_000
FORMULA_LENGTH = 100_000
FORMULA_DEPTH = 20
POLYNOMIAL_DEGREE = 20
LINE_BYTES = 64 * 2**20
MAGNITUDE = 1e60  # fourth powers must stay finite
