"""`oneclass info`: say when, how and on what a detector was fitted."""

import json
from argparse import Namespace

from oneclass.commands.common import load_detector
from oneclass.runtime.progress import printable


def run(arguments: Namespace) -> None:
    detector = load_detector(arguments.detector, "cpu")
    info = detector.info()
    if arguments.json:
        print(json.dumps(info, indent=2))
        return
    size, classes, pixel_threshold = info["image_size"], info["classes"], info["pixel_threshold"]
    info |= {
        "image_size": size and "{} x {}".format(*size),
        "region": "yes" if info["region"] else "the whole image",
        "classes": None if classes is None else ", ".join(classes) or "none",
        "note": info["note"] or "none",
        "threshold": f"{info['threshold']:.4f}",
        "false_alarm_rate": f"{info['false_alarm_rate']:.1%}",
        "pixel_threshold": "no heat maps" if pixel_threshold is None else f"{pixel_threshold:.4f}",
    }
    for name, value in info.items():
        print(printable(f"{name.replace('_', ' '):19} {'unknown' if value is None else value}"))
    print(detector.calibration)
