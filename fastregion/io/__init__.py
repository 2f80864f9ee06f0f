"""Files and folders of predictions and labels."""
