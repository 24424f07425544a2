"""`oneclass evaluate`: count a detector's catches and false alarms on labelled images."""

import json
from argparse import Namespace

from oneclass.commands import paths
from oneclass.commands.common import fail_if_incomplete, load_detector, say_each
from oneclass.runtime import files
from oneclass.runtime.progress import printable


def run(arguments: Namespace) -> None:
    paths.require_existing([*arguments.good, *arguments.bad])
    paths.check_outputs(
        arguments.detector, [(arguments.json, paths.JSON), (arguments.report, paths.HTML)]
    )
    from oneclass.reporting import evaluation as report

    detector = load_detector(arguments.detector, arguments.device)
    evaluation = detector.evaluate(
        paths.sources_in(arguments.good), paths.sources_in(arguments.bad)
    )
    if arguments.json:
        files.write_text(arguments.json, json.dumps(evaluation.as_dict(), indent=2) + "\n")
    missing = report.write_page(arguments.report, evaluation, detector) if arguments.report else []

    lines = [f"{name:13} {value}" for name, value in report.headlines(evaluation).items()]
    lines += [str(detector.calibration), *report.cautions(evaluation)]
    for table in report.tables(evaluation).values():
        lines += ["", *table.render("text").split("\n")]
    print("\n".join(map(printable, lines)))
    fail_if_incomplete(len(evaluation.unreadable), say_each(missing))
