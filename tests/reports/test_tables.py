import re

from mvp_lightning.reports.tables import Table

ROWS = [["[a]|*b*\n_c_ <i> 5%", "007"], ["* \\x{y} & $z$", "1e3 ± 0.10"]]
TABLE = Table("name", "Table 1. Title", ["Text", "Figure"], ROWS, labels=1, notes=["100% [sure] | \\x"])


def lines(text):
    return [re.sub(" +", " ", line).strip() for line in text.splitlines()]


def test_markdown_keeps_text_and_figures_as_written():
    _, _, header, rule, *rest = lines(TABLE.markdown())
    assert header == "| Text | Figure |"
    assert re.fullmatch(r"\|:-+\|-+:\|", rule)
    assert rest == [
        r"| \[a\]\|\*b\* \_c\_ \<i\> 5% | 007 |",
        r"| \* \\x{y} \& $z$ | 1e3 ± 0.10 |",
        "",
        r"100% \[sure\] \| \\x",
    ]


def test_latex_keeps_text_and_figures_as_written():
    assert lines(TABLE.latex())[3:-2] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"Text & Figure \\",
        r"\midrule",
        r"{[}a{]}\textbar{}{*}b{*} \_c\_ \ensuremath{<}i\ensuremath{>} 5\% & 007 \\",
        r"{*} \textbackslash{}x\{y\} \& \$z\$ & 1e3 $\pm$ 0.10 \\",
        r"\bottomrule",
        r"\end{tabular}}",
        r"\caption{Title. 100\% {[}sure{]} \textbar{} \textbackslash{}x}",
    ]


def test_a_bold_cell_stays_text_and_the_table_has_a_label():
    table = Table("mine", "Mine. Really", ["Method", "Score"], [["a", "9% ± 1"]], 1, bold={(0, 1)}, hints=["--flag"])
    assert {r"a & \textbf{9\% $\pm$ 1} \\", r"\caption{Mine. Really.}", r"\label{tab:mine}"} <= {*lines(table.latex())}
    assert {"| a | **9% ± 1** |", "--flag"} <= {*lines(table.markdown())}
