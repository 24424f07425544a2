"""One LightningModule per method: how its model is fitted."""
