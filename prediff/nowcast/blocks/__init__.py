"""One block of leads, about an hour, from each kind of model."""
