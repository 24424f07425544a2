"""A backbone, a model and a threshold as one: fitting it, its file and its export."""

from oneclass.detector.detector import Detector, Verdict

__all__ = ["Detector", "Verdict"]
