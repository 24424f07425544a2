_target_: oneclass.reporting.tracking.Tracker
