"""The sizes beyond which input is refused. docs/input.md states them for users."""

TABLE_COLUMNS = 20_000
DESIGN_COLUMNS = 5_000
LEVELS = 5_000
ABSORBED_LEVELS = 20_000_000
GROUPS = 100_000
FORMULA_LENGTH = 100_000
FORMULA_DEPTH = 20
POLYNOMIAL_DEGREE = 20
LINE_BYTES = 64 * 2**20
MAGNITUDE = 1e60  # fourth powers must stay finite
