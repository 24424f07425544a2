"""`oneclass compare`: set finished runs side by side."""

from argparse import Namespace

from oneclass.commands.paths import check_output
from oneclass.errors import OneClassError
from oneclass.runtime import files

FORMATS = {".md": "markdown", ".csv": "csv", ".tex": "latex", ".html": "html", ".txt": "text"}


def run(arguments: Namespace) -> None:
    from oneclass.reporting import compare

    output, chosen = arguments.output, arguments.format
    if output:
        check_output(output, tuple(FORMATS))
        if not (chosen := chosen or FORMATS.get(output.suffix.lower())):
            raise OneClassError(
                f"{output}: end the name in {', '.join(FORMATS)}, or give --format."
            )
    metrics = ",".join(arguments.metric or ["auroc"])
    table = compare.table(arguments.folders, metrics, per_target=arguments.per_target)
    if output:
        files.write_text(output, table.render(chosen) + "\n")
    print(table.render("text" if output else chosen or "text"))
