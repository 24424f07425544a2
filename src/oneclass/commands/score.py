from argparse import Namespace
from collections import Counter
from contextlib import ExitStack

from oneclass.commands.paths import check_output, images_in, printable
from oneclass.errors import OneClassError, UnreadableImage
from oneclass.runtime import files, progress


def run(arguments: Namespace) -> None:
    for path, suffixes in (
        (arguments.csv, (".csv", ".txt")),
        (arguments.report, (".html", ".htm")),
    ):
        if path:
            check_output(path, suffixes)
    from oneclass.detector import Detector
    from oneclass.reporting import gallery, tables

    detector = Detector.load(arguments.detector)
    heatmaps = arguments.heatmaps and gallery.HeatmapFolder(arguments.heatmaps, detector)
    page = arguments.report and gallery.Gallery(detector)
    sources = (s for _, s in images_in(arguments.images) if not (heatmaps and heatmaps.holds(s)))
    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        writer = arguments.csv and stack.enter_context(tables.csv_writer(arguments.csv))
        bar = stack.enter_context(progress.bar("Scoring", None, disable=not writer))
        if heatmaps:
            stack.callback(heatmaps.close)
        if writer:
            writer.writerow(["image", "score", "anomalous", "error", "p_value"])
        else:
            print(f"{'score':>10}  {'p-value':>7}  {'verdict':9}  image")
        for outcome in detector.inspect(sources):
            if isinstance(outcome, UnreadableImage):
                name, kind = outcome.name, "error"
                row = ["", "", tables.spreadsheet_text(outcome.reason), ""]
                line = f"{'':10}  {'':7}  {'error':9}  {outcome}"
            else:
                name, kind = outcome.source.name, "anomalous" if outcome.anomalous else "normal"
                row = [
                    f"{outcome.score:.9g}",
                    str(int(outcome.anomalous)),
                    "",
                    f"{outcome.p_value:.6g}",
                ]
                line = f"{outcome.score:10.4f}  {outcome.p_value:7.4f}  {kind:9}  {name}"
                if heatmaps:
                    heatmaps.add(outcome)
            if writer:
                writer.writerow([tables.spreadsheet_path(name), *row])
            if not writer or kind == "error":
                print(printable(line))
            if page:
                page.add(outcome)
            counts[kind] += 1
            bar.update()
    if page:
        files.write_text(arguments.report, page.render(counts))
    scored = counts["anomalous"] + counts["normal"]
    progress.say(f"{counts['anomalous']} of {scored} images are anomalous. {detector.calibration}")
    if counts["error"]:
        raise OneClassError(f"{counts['error']} image(s) could not be read, and have no verdict.")
