"""What `test` says."""

from collections.abc import Mapping
from typing import Any

from robreg.reports.parts import Grid, Heading, Part
from robreg.wording import number, p_value


def of_tests(found: Mapping[str, Any]) -> list[Part]:
    def line(test: Mapping[str, Any]) -> list[str]:
        return [
            test["hypothesis"],
            *test.get("group", {}).values(),
            number(test["estimate"]),
            number(test["std_error"]),
            number(test["statistic"]),
            f"{test['df']}, {test['df_residual']:.0f}",
            p_value(test["p_value"]),
        ]

    tests = found["tests"]
    header = ["hypothesis", *tests[0].get("group", ()), "estimate", "std error", "F", "df", "p"]
    return [
        Heading(f"Wald tests for {found['target']}"),
        Grid(header, [line(test) for test in tests]),
        "A small p is evidence against the hypothesis. A name alone says that all its coefficients are zero.",
    ]
