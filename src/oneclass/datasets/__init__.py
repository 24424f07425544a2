"""One LightningDataModule per dataset: which images, which class, which split."""
