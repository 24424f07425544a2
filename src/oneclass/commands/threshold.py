"""`oneclass threshold`: write a detector with another threshold, with no refit."""

from argparse import Namespace

from oneclass.commands import paths
from oneclass.commands.common import load_detector
from oneclass.errors import OneClassError


def run(arguments: Namespace) -> None:
    if (arguments.recall is None) != (arguments.bad is None):
        raise OneClassError("--recall and --bad go together, as in --recall 0.9 --bad bad/.")
    paths.require_existing(arguments.bad or [])
    paths.check_outputs(arguments.detector, [(arguments.output, paths.DETECTOR)])
    paths.refuse_other_weights(arguments.output)

    old = load_detector(arguments.detector, arguments.device if arguments.bad else "cpu")
    new = old.with_threshold(
        false_alarm_rate=arguments.false_alarm_rate,
        recall=arguments.recall,
        bad=arguments.bad and paths.sources_in(arguments.bad),
        value=arguments.value,
    )
    if arguments.note is not None:
        new = new.with_note(arguments.note)
    new.save(arguments.output)
    before = "is unchanged" if new.threshold == old.threshold else f"was {old.threshold:.4f}"
    print(f"{new.calibration}\nIt {before}. Saved {arguments.output}")
