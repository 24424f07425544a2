"""`oneclass score`: judge images, and write rows, heat maps, masks and a gallery."""

from argparse import Namespace
from collections import Counter
from contextlib import ExitStack

from oneclass.commands import paths
from oneclass.commands.common import fail_if_incomplete, load_detector, say_each
from oneclass.runtime import progress
from oneclass.runtime.progress import printable


def run(arguments: Namespace) -> None:
    paths.require_any(arguments.images)
    paths.check_outputs(
        arguments.detector,
        [
            (arguments.csv, paths.CSV),
            (arguments.json, paths.JSON_LINES),
            (arguments.report, paths.HTML),
        ],
        folders=[arguments.heatmaps, arguments.masks],
    )
    from oneclass.detector.verdict import record
    from oneclass.reporting import rows
    from oneclass.reporting.gallery import Gallery
    from oneclass.reporting.image_files import ImageFiles

    detector = load_detector(arguments.detector, arguments.device)
    outcomes = detector.inspect(paths.sources_in(arguments.images))
    image_files = ImageFiles(detector, arguments.heatmaps, arguments.masks)
    gallery = arguments.report and Gallery(detector)
    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        outputs = (rows.to_csv, arguments.csv), (rows.to_json_lines, arguments.json)
        writers = [stack.enter_context(to_file(path)) for to_file, path in outputs if path]
        bar = stack.enter_context(progress.bar("Scoring", None, disable=not writers))
        if not writers:
            print(rows.SCREEN_HEADER)
        for outcome, written in image_files.write(outcomes):
            row = record(outcome) | {kind: written.paths.get(kind) for kind in image_files.kinds}
            for write in writers:
                write(row)
            if not writers or row["error"]:
                print(printable(rows.screen_line(row)))
            if gallery:
                gallery.add(outcome)
            counts[rows.kind_of(row)] += 1
            counts["missing"] += say_each(written.failures)
            bar.update()
    if gallery:
        counts["missing"] += say_each(gallery.write(arguments.report, counts))
    scored = counts["anomalous"] + counts["normal"]
    progress.say(f"{counts['anomalous']} of {scored} images are anomalous. {detector.calibration}")
    progress.say(detector.drift.summary())
    fail_if_incomplete(counts["error"], counts["missing"])
