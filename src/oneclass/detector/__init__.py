"""A backbone, a model and a threshold as one: fitting it, its file and its export."""

from oneclass.detector.detector import Detector
from oneclass.detector.drift import Drift
from oneclass.detector.evaluation import Evaluation
from oneclass.detector.regions import Region
from oneclass.detector.verdict import Verdict

__all__ = ["Detector", "Drift", "Evaluation", "Region", "Verdict"]
