"""`mvp report`."""

from collections.abc import Sequence

from mvp_lightning.cli.arguments import Parser, user_path


def report(args: Sequence[str]) -> None:
    """Compare finished runs, and draw the paper's tables and figures, in Markdown, CSV, LaTeX, PNG and PDF."""
    parser = Parser("report", report.__doc__)
    parser.add_argument(
        "source", nargs="+", type=user_path, help="Folders of runs, files from --keep, or ENTITY/PROJECT/SWEEP_ID."
    )
    parser.add_argument("--out", type=user_path, help="Default: the first folder, or reports/NAME.")
    parser.add_argument(
        "--baseline",
        metavar="ROW",
        help="Give each row's difference from this one, with an interval. Such as lora, or 'fast lr=0.01'.",
    )
    parser.add_argument(
        "--name",
        nargs=2,
        action="append",
        default=[],
        metavar=("ROW", "NAME"),
        help="Name a row, as in --name 'fast lr=0.01' Ours. Named rows come first. Default: the name of its runs.",
    )
    parser.add_argument("--keep", type=user_path, help="A .jsonl file to add the runs' settings and results to.")
    parser.add_argument("--analyze", action="store_true", help="Run the gate analysis that Table 7 still lacks.")
    parser.add_argument(
        "--wandb", action="store_true", help="Also log the tables and figures to the sweep's W&B project."
    )
    parser.add_argument(
        "--page",
        type=user_path,
        help="In place of a report, redraw the small budget's tables and verdicts in this Markdown file.",
    )
    options = parser.parse_args(args)

    if options.page:
        if any([options.out, options.keep, options.analyze, options.baseline, options.name, options.wandb]):
            parser.error("--page writes no report, so it takes no other flag")
        from mvp_lightning.reports.pages import redraw_page

        print(redraw_page(options.source, options.page))
        return

    from mvp_lightning.reports.report import write_report

    print(
        write_report(
            options.source, options.out, options.keep, options.analyze, options.baseline, options.name, options.wandb
        )
    )
